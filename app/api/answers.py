"""What the API answers with."""

from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, Field

from app.core.model import Role, WriteMode

T = TypeVar("T")


class Page(BaseModel, Generic[T]):
    items: list[T]
    next: str | None = Field(description="Pass it as `after` for the next page. Null on the last.")


class Done(BaseModel):
    notes: list[str] = []


class Error(BaseModel, extra="allow"):
    error: str
    message: str
    hint: str


class Tenant(BaseModel):
    name: str
    suspended: bool
    databases: list[str] = Field(description="The first is the default.")
    members: int
    writes: WriteMode
    tasks: bool
    limits: dict[str, float | int]
    created_at: datetime


class Member(BaseModel):
    actor: str
    role: Role
    agent: bool
    suspended: bool
    origin: Literal["added", "invited", "group", "former"]
    created_at: datetime


class Group(BaseModel):
    group: str
    role: Role


class IssuedToken(BaseModel):
    id: str
    actor: str
    kind: str
    label: str
    last_used_at: datetime | None


class Token(IssuedToken):
    scopes: list[str] | None
    status: Literal["active", "expired", "revoked"]
    created_at: datetime
    expires_at: datetime


class NewToken(BaseModel):
    id: str
    token: str = Field(description="It is shown only this once.")


class Database(BaseModel):
    name: str
    default: bool
    reader: str
    writer: str | None
    schemas: list[str]
    hidden: list[str] | None
    allowed_functions: list[str]


class Pack(BaseModel):
    name: str
    tools: list[str]
    resources: list[str]
    prompts: list[str]
    updated_at: datetime


class Text(BaseModel):
    text: str


class Upstream(BaseModel):
    name: str
    host: str
    least_role: Role
    timeout: float
    tools: list[str]
    status: str


class Approval(BaseModel):
    id: str
    actor: str
    summary: str
    plan: str
    created_at: datetime
    expires_at: datetime


class OperatorToken(BaseModel):
    id: str
    name: str
    status: Literal["active", "expired", "revoked"]
    made_from: str | None
    created_at: datetime
    expires_at: datetime
    last_used_at: datetime | None


class OperatorSession(BaseModel):
    id: str
    kind: str
    expires_at: datetime


class Records(BaseModel):
    items: list[Any]
    cursor: str = Field(description="Pass it as `after`, now or later, to get every record that follows.")
    has_more: bool


class Sum(BaseModel):
    period: datetime | None
    actor: str | None
    tool: str | None
    calls: int
    errors: int
    mean_ms: float | None
    max_ms: float | None


class Usage(BaseModel):
    items: list[Sum]


class Export(BaseModel):
    tenants: dict[str, Any] = Field(description="As in a deployment file.")
