"""What can be asked for. Deployment files, the API and the console's forms share these models."""

import re
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    StringConstraints,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from app.core.errors import Failure
from app.core.model import UPSTREAM_BYTES, UPSTREAM_SECONDS, Role, Scope, WriteMode, check_limit
from app.core.names import check_name, fold
from app.core.spec import Folded, Spec, Text


def _checked(check: Callable[[Any], Any], value: Any) -> Any:
    try:
        return check(value)
    except Failure as failure:
        raise ValueError(str(failure).rstrip(". ")) from None


def _name_of(kind: str) -> AfterValidator:
    return AfterValidator(partial(_checked, partial(check_name, kind)))


def function_name(text: str) -> str:
    return text.strip().removesuffix("()")


Flag = Annotated[bool, WithJsonSchema({"enum": [True, False, "on", "off"]})]
AnyRole = Annotated[Role, Folded]


class Reference(Spec):
    """Where a secret is. Only the command that reads the file looks there. If that fails, the stored secret stays."""

    env: Text | None = None
    """The name of an environment variable."""
    file: Text | None = None
    """A path, from the deployment file's folder."""

    @model_validator(mode="after")
    def _names_one(self) -> Self:
        if bool(self.env) == bool(self.file):
            raise ValueError("Write a secret as {env: NAME} or as {file: PATH}")
        # Messages name a reference, so a secret that was put here by mistake has to be refused first.
        if not re.fullmatch(r"\w{1,200}", self.env or "_", re.ASCII) or re.search(r"://|\0", self.file or ""):
            raise ValueError("That is no variable's name or file's path. Name where the secret is, and not the secret")
        return self

    def __str__(self) -> str:
        return f"the variable {self.env}" if self.env else f"the file {self.file}"


Secret = str | Reference


class LimitsSpec(Spec):
    actor_rate: int | None = None
    """Calls a minute for each member. 0 means no limit."""
    tenant_rate: int | None = None
    """Calls a minute for the whole tenant. 0 means no limit."""
    max_rows: int | None = None
    max_result_bytes: int | None = None
    timeout: float | None = None
    """Seconds that a statement may run."""
    connections: int | None = None
    """Database connections in each gateway process."""

    @field_validator("*")
    @classmethod
    def _is_in_range(cls, value: float, info: ValidationInfo) -> Any:
        return _checked(partial(check_limit, str(info.field_name)), value)


class TenantSettings(Spec):
    """What is left out stays as it is."""

    limits: LimitsSpec = LimitsSpec()
    writes: Annotated[WriteMode, Folded] | None = None
    tasks: Flag | None = None
    suspended: Flag | None = None


class MemberSpec(Spec):
    """What is left out stays as it is. A new member is a reader and a person."""

    role: AnyRole | None = None
    agent: Flag | None = None
    """An agent cannot approve writes."""
    suspended: Flag | None = None


class GroupSpec(Spec):
    role: AnyRole = "reader"


class TokenSpec(Spec):
    actor: Text
    scopes: list[Scope] = []
    """These narrow the token. Without any, it has those of its member's role."""
    expires: str = "90d"
    label: str = ""
    oauth_client: Flag = False
    """Make an agent's client id and secret, for OAuth's client credentials grant."""


class DatabaseSpec(Spec):
    url: Secret | None = None
    """The reader's connection string, or with `provision` an admin's."""
    write_url: Secret | None = None
    """That of a separate role for writes. Empty text removes it."""
    provision: Flag = False
    """Use the admin's connection string to make a least-privilege reader, and store only that."""
    schemas: list[Text] | None = None
    """The database is confined to these. An empty list lifts that."""
    hide: list[Text] = []
    """Each table.column that the provisioned reader must not read."""
    allowed_functions: list[Annotated[Text, AfterValidator(function_name)]] | None = None
    """Functions that callers may use, though the guard would refuse them."""


class DatabaseChange(DatabaseSpec):
    """What is left out stays as it is."""

    unhide: list[Text] = []
    default: Flag = False
    """Make it the one that is used when a call or a pack names none."""


class PackSpec(Spec):
    file: Text | None = None
    """A pack that comes with Gatepost or, in a deployment file, a path."""
    text: Annotated[str, StringConstraints(strip_whitespace=False)] | None = None
    """The pack's YAML itself."""
    database: Annotated[str, _name_of("database")] | None = None
    """Add a copy for this database, whose names start with the database's."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"file": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _names_one(self) -> Self:
        if not (self.file or self.text):
            raise ValueError("A pack needs a file or a text")
        return self


class UpstreamSpec(Spec):
    url: Secret
    headers: dict[str, Secret] = {}
    tools: list[Text] = []
    """If any, only these are offered."""
    role: AnyRole = "writer"
    """The least role that may use it."""
    timeout: float = UPSTREAM_SECONDS
    max_bytes: int = UPSTREAM_BYTES
    allow_http: Flag = False
    """Allow http:// to a host that is not on loopback."""


_PackOrName = Annotated[
    PackSpec, WithJsonSchema({"anyOf": [{"type": "string"}, PackSpec.model_json_schema()]}, mode="validation")
]


class TenantSpec(TenantSettings):
    databases: dict[Annotated[str, _name_of("database")], DatabaseSpec] = {}
    """The first is the default."""
    packs: list[_PackOrName] = []
    upstreams: dict[Annotated[str, _name_of("upstream")], UpstreamSpec] = {}
    members: dict[Annotated[str, AfterValidator(fold)], MemberSpec] = {}
    groups: dict[Text, GroupSpec] = {}
    """By the name or id that the identity provider's groups claim has."""


class Deployment(Spec):
    """A Gatepost deployment."""

    tenants: dict[Annotated[str, _name_of("tenant")], TenantSpec]


class Change(Spec):
    """One line of a plan."""

    action: Literal["add", "change", "remove"]
    kind: Literal["tenant", "database", "pack", "upstream", "member", "group"]
    tenant: str
    name: str
    details: list[str] = []

    def __str__(self) -> str:
        name = self.name if self.kind == "tenant" else f"{self.tenant}/{self.name}"
        return f"{self.action} {self.kind} {name}" + (f": {'; '.join(self.details)}" if self.details else "")


class Application(Spec):
    deployment: Deployment
    dry_run: Flag = False
    prune: Flag = False
    """Remove what the deployment does not have, and reset the settings that it leaves out."""
    take_over: Flag = False
    """Keep the tokens that an admin who is removed, suspended or demoted has issued to others."""
    approved: list[Change] | None = None
    """If given, no other change is made."""


class Applied(Spec):
    changes: list[Change]
    notes: list[str] = []
