"""A token issuer on loopback, for servers that authenticate with JWTs."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa
from jwt.algorithms import RSAAlgorithm

from app.core.codec import dumps

AUDIENCE = "bench"
_LIFE_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Issuer:
    url: str
    key: rsa.RSAPrivateKey

    def token(self, **claims: str) -> str:
        standard = {"iss": self.url, "aud": AUDIENCE, "sub": "bench", "exp": int(time.time()) + _LIFE_SECONDS}
        return jwt.encode(standard | claims, self.key, "RS256", headers={"kid": "bench"})


class _Files(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def start(folder: Path) -> Iterator[Issuer]:
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Files, directory=str(folder))) as server:
        issuer = Issuer(f"http://127.0.0.1:{server.server_port}", rsa.generate_private_key(65537, 2048))
        public = RSAAlgorithm.to_jwk(issuer.key.public_key(), as_dict=True) | {"kid": "bench", "alg": "RS256"}
        discovery = {"issuer": issuer.url, "jwks_uri": f"{issuer.url}/jwks.json"}
        (folder / ".well-known").mkdir(parents=True)
        (folder / ".well-known/openid-configuration").write_text(dumps(discovery))
        (folder / "jwks.json").write_text(dumps({"keys": [public]}))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield issuer
        finally:
            server.shutdown()
