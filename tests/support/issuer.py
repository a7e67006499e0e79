"""An identity provider's discovery and keys, on loopback."""

import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

AUDIENCE = "api://gatepost"


class FakeIssuer:
    def __init__(self):
        self.key_fetches = 0
        self.is_down = False
        self.keys = {}
        self.rotate()
        issuer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(503 if issuer.is_down else 200)
                self.end_headers()
                self.wfile.write(json.dumps(issuer._document(self.path)).encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/"
        self.settings = {"GATEPOST_JWT_ISSUER": self.url, "GATEPOST_JWT_AUDIENCE": AUDIENCE}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def rotate(self):
        self.key_id = secrets.token_hex(4)
        self.keys[self.key_id] = rsa.generate_private_key(65537, 2048)

    def token(self, sub, *, kid=None, **claims):
        claims = {"iss": self.url, "aud": AUDIENCE, "exp": int(time.time()) + 3600, "sub": sub, **claims}
        given = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(given, jwt.Key.load(self.keys[self.key_id], "RS256"), headers={"kid": kid or self.key_id})

    def _document(self, path):
        if path != "/keys":
            return {"issuer": self.url, "jwks_uri": f"{self.url}keys"}
        self.key_fetches += 1
        public = {kid: jwt.algorithms.RSAAlgorithm.to_jwk(key.public_key(), True) for kid, key in self.keys.items()}
        return {"keys": [key | {"kid": kid} for kid, key in public.items()]}
