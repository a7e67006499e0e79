"""An identity provider's discovery and keys on loopback, for the benchmark and the tests."""

import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa
from jwt.algorithms import RSAAlgorithm

from app.core.codec import Json, dumps

AUDIENCE = "api://gatepost"
_LIFE_SECONDS = 24 * 3600


class FakeIssuer:
    def __init__(self) -> None:
        self.key_fetches = 0
        self.is_down = False
        self.keys: dict[str, rsa.RSAPrivateKey] = {}
        self.rotate()
        issuer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                self.send_response(503 if issuer.is_down else 200)
                self.end_headers()
                self.wfile.write(dumps(issuer._document(self.path)).encode())

            def log_message(self, *_: object) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/"
        self.settings = {"GATEPOST_JWT_ISSUER": self.url, "GATEPOST_JWT_AUDIENCE": AUDIENCE}

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def rotate(self) -> None:
        self.key_id = secrets.token_hex(4)
        self.keys[self.key_id] = rsa.generate_private_key(65537, 2048)

    def token(self, sub: str | None, *, kid: str | None = None, **claims: object) -> str:
        """A claim that is None is left out."""
        claims = {"iss": self.url, "aud": AUDIENCE, "exp": int(time.time()) + _LIFE_SECONDS, "sub": sub, **claims}
        given = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(given, jwt.Key.load(self.keys[self.key_id], "RS256"), headers={"kid": kid or self.key_id})

    def _document(self, path: str) -> Json:
        if path != "/keys":
            return {"issuer": self.url, "jwks_uri": f"{self.url}keys"}
        self.key_fetches += 1
        return {"keys": [RSAAlgorithm.to_jwk(key.public_key(), True) | {"kid": kid} for kid, key in self.keys.items()]}
