"""Ed25519 JWS. Each purpose has its own keys and its own `typ`, so that one kind never passes for another."""

from typing import Literal, NamedTuple

import jwt
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from app.core.codec import Json

Purpose = Literal["receipt", "assertion"]

ALGORITHM = "EdDSA"
JWKS_PATH = "/.well-known/jwks.json"
ASSERTION_HEADER = "gatepost-assertion"


class NotGenuine(Exception):
    """The message is a clause that says why."""


class UnknownKey(NotGenuine):
    pass


class SigningKey(NamedTuple):
    id: str
    purpose: Purpose
    private: Ed25519PrivateKey

    def sign(self, claims: Json) -> str:
        header = {"kid": self.id, "typ": _type(self.purpose)}
        return jwt.encode(claims, jwt.Key.load(self.private, ALGORITHM), headers=header)


def upstream_audience(tenant: str, upstream: str) -> str:
    return f"upstream:{tenant}/{upstream}"


def public_jwk(key_id: str, public_key: str) -> Json:
    return {"kty": "OKP", "crv": "Ed25519", "alg": ALGORITHM, "use": "sig", "kid": key_id, "x": public_key}


def verify(token: str, key_set: Json, purpose: Purpose, audience: str | None = None) -> Json:
    try:
        header = jwt.get_unverified_header(token)
        if header.get("typ") != _type(purpose) or not header.get("kid", "").startswith(f"{purpose}-"):
            raise NotGenuine(f"it is not a Gatepost {purpose}")
        for key in key_set["keys"]:
            if key.get("kid") == header["kid"]:
                return jwt.decode(token, jwt.PyJWK(key), [ALGORITHM], audience=audience, leeway=5)
    except (jwt.PyJWTError, ValueError) as error:
        raise NotGenuine(str(error).lower()) from None
    raise UnknownKey("its key is not in the key set")


def _type(purpose: Purpose) -> str:
    return f"gatepost-{purpose}+jwt"
