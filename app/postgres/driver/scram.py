"""The client's side of SCRAM-SHA-256 (RFC 5802 and 7677), with channel binding (RFC 5929). No I/O."""

import hashlib
import hmac
import secrets
import stringprep
import unicodedata
from base64 import b64decode, b64encode

# The server chooses the work. PostgreSQL's default is 4,096.
_MAX_ITERATIONS = 1_000_000
_PROHIBITED = [
    getattr(stringprep, f"in_table_{name}") for name in ("a1", "c21_c22", "c3", "c4", "c5", "c6", "c7", "c8", "c9")
]


class Scram:
    """Raises ValueError where the server's part is wrong."""

    def __init__(self, password: str, certificate: bytes | None) -> None:
        """With the server's certificate, the proof is good only on a connection that has that certificate."""
        self.mechanism = b"SCRAM-SHA-256-PLUS" if certificate else b"SCRAM-SHA-256"
        self._password = _normalized(password).encode()
        self._header = b"p=tls-server-end-point,," if certificate else b"n,,"
        self._binding = _certificate_hash(certificate) if certificate else b""
        self._nonce = b64encode(secrets.token_bytes(18))
        self._server_signature = b""

    def first_message(self) -> bytes:
        return self._header + b"n=,r=" + self._nonce

    def answer(self, challenge: bytes) -> bytes:
        nonce, salt, iterations = (part[2:] for part in challenge.split(b",")[:3])
        if not nonce.startswith(self._nonce) or int(iterations) > _MAX_ITERATIONS:
            raise ValueError("its SCRAM challenge is not acceptable")
        salted = hashlib.pbkdf2_hmac("sha256", self._password, b64decode(salt), int(iterations))
        answer = b"c=%b,r=%b" % (b64encode(self._header + self._binding), nonce)
        transcript = b"n=,r=%b,%b,%b" % (self._nonce, challenge, answer)
        client_key = _sign(salted, b"Client Key")
        signature = _sign(hashlib.sha256(client_key).digest(), transcript)
        self._server_signature = b"v=" + b64encode(_sign(_sign(salted, b"Server Key"), transcript))
        return answer + b",p=" + b64encode(bytes(a ^ b for a, b in zip(client_key, signature, strict=True)))

    def verify(self, last_message: bytes) -> None:
        if not (self._server_signature and hmac.compare_digest(last_message, self._server_signature)):
            raise ValueError("it could not prove that it knows the password")


def _sign(key: bytes, message: bytes) -> bytes:
    return hmac.digest(key, message, "sha256")


def _normalized(password: str) -> str:
    """SASLprep (RFC 4013). PostgreSQL takes a password that fails it as it is."""
    mapped = "".join(
        " " if stringprep.in_table_c12(char) else "" if stringprep.in_table_b1(char) else char for char in password
    )
    if not mapped or any(is_prohibited(char) for char in mapped for is_prohibited in _PROHIBITED):
        return password
    right_to_left = [stringprep.in_table_d1(char) for char in mapped]
    if any(right_to_left) and (
        not right_to_left[0] or not right_to_left[-1] or any(map(stringprep.in_table_d2, mapped))
    ):
        return password
    return unicodedata.normalize("NFKC", mapped)


def _certificate_hash(certificate: bytes) -> bytes:
    from cryptography import x509  # Slow to import, and few connections need it.

    algorithm = x509.load_der_x509_certificate(certificate).signature_hash_algorithm
    is_strong = algorithm and algorithm.name not in {"md5", "sha1"}
    return hashlib.new(algorithm.name if algorithm and is_strong else "sha256", certificate).digest()
