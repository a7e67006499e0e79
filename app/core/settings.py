"""Settings, from the environment or a `.env` file in the working directory."""

import io
import os
from ipaddress import IPv4Network, IPv6Network
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

import platformdirs
from dotenv.parser import parse_stream
from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from app.core.errors import invalid

LOOPBACK_HOSTS = frozenset({"localhost", "127.0.0.1", "::1"})


def _split(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def _origin(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in {"http", "https"} or not parts.hostname or parts.path.rstrip("/") not in {"", "/mcp"}:
        raise ValueError("it must be a scheme and a host, such as https://mcp.example.com")
    default_port = ":443" if parts.scheme == "https" else ":80"
    return f"{parts.scheme}://{parts.netloc.lower().removesuffix(default_port)}"


def _collector(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in {"http", "https"} or not parts.hostname:
        raise ValueError("it must be a URL, such as http://collector:4318")
    return url


def is_secure(url: str, *, allow_http: bool = False) -> bool:
    """Whether it is HTTPS, or HTTP where that is harmless or allowed."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    schemes = {"http", "https"} if allow_http or parts.hostname in LOOPBACK_HOSTS else {"https"}
    return bool(parts.hostname) and parts.scheme in schemes


def _default_data_dir() -> Path:
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    return Path("/var/lib/gatepost") if is_root else platformdirs.user_data_path("gatepost")


Commas = BeforeValidator(_split)
Lowercase = BeforeValidator(str.lower)
Secret = Annotated[str, Field(min_length=32)]


class Environment(BaseSettings):
    model_config = SettingsConfigDict(
        env_ignore_empty=True,
        extra="ignore",
        str_strip_whitespace=True,
    )

    @classmethod
    def load(cls) -> Self:
        try:
            return cls(**cls._from_file(Path(".env")))
        except ValidationError as error:
            # Pydantic's own text would quote the value, which may be a secret.
            problem = error.errors()[0]
            name = f"{cls.model_config.get('env_prefix')}{problem['loc'][0]}".upper()
            reason = problem["msg"].removeprefix("Value error, ")
            raise invalid(f"{name} is not valid: {reason}.", "Fix it in the environment or in .env.") from None
        except UnicodeDecodeError:
            raise invalid("The .env file is not UTF-8 text.", "Save it as UTF-8.") from None

    @classmethod
    def _from_file(cls, path: Path) -> dict[str, Any]:
        """dotenv's own loader would skip a broken line, and expand a `${` inside a password."""
        fields = {f"{cls.model_config.get('env_prefix')}{name}".upper(): name for name in cls.model_fields}
        overridden = {name.upper() for name, value in os.environ.items() if value}
        values = {}
        for line in parse_stream(io.StringIO(path.read_text("utf-8-sig") if path.is_file() else "")):
            if line.error and any(name in line.original.string.upper() for name in fields):
                raise invalid(
                    f"Line {line.original.line} of .env cannot be read.", "Write NAME=value, and close quotes."
                )
            if (name := (line.key or "").upper()) in fields.keys() - overridden and line.value:
                values[fields[name]] = line.value
        return values


class Settings(Environment):
    model_config = SettingsConfigDict(env_prefix="GATEPOST_")

    database_url: str | None = Field(None, repr=False)
    secret_key: Annotated[list[Secret], NoDecode, Commas] = Field([], repr=False)
    data_dir: Annotated[Path, AfterValidator(Path.expanduser)] = Field(default_factory=_default_data_dir)
    public_url: Annotated[str, AfterValidator(_origin)] | None = None
    allowed_hosts: Annotated[list[Annotated[str, Lowercase]], NoDecode, Commas] = []
    trusted_proxies: Annotated[list[IPv4Network | IPv6Network], NoDecode, Commas] = []
    max_connections: int = Field(100, ge=2)
    max_streams: int = Field(500, ge=1)
    audit_retention_days: int = Field(0, ge=0, le=36_500)
    metrics_token: str | None = Field(None, repr=False)
    otel_endpoint: Annotated[str, AfterValidator(_collector)] | None = None
    log_level: Annotated[Literal["debug", "info", "warning", "error"], Lowercase] = "info"

    jwt_issuer: str | None = None
    jwt_audience: Annotated[list[str], NoDecode, Commas] = []
    jwt_scopes: Annotated[list[Annotated[str, Field(pattern=r"^[!#-\[\]-~]+$")]], NoDecode, Commas] = []
    jwt_tenant_claim: str | None = None
    jwt_email_claim: str = "email"
    jwt_groups_claim: str = "groups"
    oauth: bool = False
    oidc_issuer: str | None = None
    oidc_client_id: str | None = None
    oidc_client_secret: str | None = Field(None, repr=False)
    oidc_scopes: str = "openid email profile"
    allow_http_issuers: bool = False
    token_only_hosts: Annotated[list[Annotated[str, Lowercase]], NoDecode, Commas] = []

    @property
    def offers_oauth(self) -> bool:
        return self.oauth or bool(self.jwt_issuer)

    def token_url(self, base_url: str) -> str:
        """Where a client that sends a token should connect: a host that offers no OAuth, if there is one."""
        scheme = base_url.partition("://")[0]
        return f"{scheme}://{self.token_only_hosts[0]}/mcp" if self.token_only_hosts else f"{base_url}/mcp"

    @model_validator(mode="after")
    def _issuers_are_complete(self) -> Self:
        for issuer, companion in (("jwt_issuer", "jwt_audience"), ("oidc_issuer", "oidc_client_id")):
            if not (url := getattr(self, issuer)):
                continue
            name = f"GATEPOST_{issuer.upper()}"
            if not getattr(self, companion):
                raise invalid(f"{name} is set without GATEPOST_{companion.upper()}.", "Set both.")
            if not is_secure(url, allow_http=self.allow_http_issuers):
                hint = "On a private network, GATEPOST_ALLOW_HTTP_ISSUERS=on allows http://."
                raise invalid(f"{name} must be an https:// address.", hint)
        return self


class LocalSettings(Environment):
    """What `gatepost stdio` reads."""

    database_url: str | None = Field(None, repr=False)
    dangerously_allow_write_ops: bool = False
