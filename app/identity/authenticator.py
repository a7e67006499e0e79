"""From an Authorization header to a Caller, or to the reason why not."""

import re
import time
from collections.abc import Sequence
from typing import NamedTuple
from uuid import UUID

from app.control import tenants, tokens
from app.control.database import Control, Row
from app.control.feed import Feed
from app.core.batch import Batcher
from app.core.errors import Code, Failure, Unauthenticated
from app.core.events import Event, Events
from app.core.model import ROLE_SCOPES, Caller, Scope, Tenant

# Unknown tokens share one query this often, so a flood of guesses cannot load the database or lock anyone out.
_LOOKUP_PAUSE = 0.02
_PLACEHOLDER = re.compile(r"\$\{?[\w:]+\}?|%\w+%")


class _Known(NamedTuple):
    caller: Caller
    refusal: tuple[str, str] | None


class Authenticator:
    def __init__(self, control: Control, feed: Feed, events: Events) -> None:
        self._control = control
        self._feed = feed
        self._known: dict[bytes, _Known] = {}
        self._tenants: dict[UUID, Tenant] = {}
        self._changed: set[UUID] = set()
        self._gaps = 0
        self._lookups = Batcher(self._look_up, pause=_LOOKUP_PAUSE)
        events.watch(self._forget_tenant)
        feed.on_gap.append(self._forget_everything)

    async def authenticate(self, header: str | None) -> Caller:
        digest = tokens.digest(_bearer_token(header))
        known = self._known.get(digest) if self._feed.is_current else None
        known = known or (await self._lookups.submit(digest)).get(digest)
        if known is None:
            raise Unauthenticated(
                "unknown",
                "This gateway does not know the token. It is mistyped, was made for another gateway, or was "
                "revoked when its member or tenant was removed. Ask for a new one.",
            )
        caller, refusal = known
        if refusal is None and caller.expires_at <= time.time():
            refusal = "expired", "The token has expired. Ask for a new one."
        if refusal:
            raise Unauthenticated(*refusal, caller=caller)
        return caller

    async def _look_up(self, digests: Sequence[bytes]) -> dict[bytes, _Known]:
        self._changed.clear()
        gaps = self._gaps
        rows = await tokens.look_up(self._control, digests)
        loaded = dict(self._tenants) if rows and self._feed.is_current else {}
        if missing := {row["tenant_id"] for row in rows} - loaded.keys():
            loaded |= await tenants.load(self._control, list(missing))
        found = {row["digest"]: _recognise(row, loaded[row["tenant_id"]]) for row in rows if row["tenant_id"] in loaded}
        for digest, known in found.items():
            # What changed while it was being read serves those who were waiting, and is not kept.
            if known.caller.tenant.id not in self._changed and gaps == self._gaps:
                self._known[digest] = known
                self._tenants[known.caller.tenant.id] = known.caller.tenant
        return found

    def _forget_tenant(self, event: Event) -> None:
        if event.kind == "changed":
            self._changed.add(event.tenant_id)
            if tenant := self._tenants.pop(event.tenant_id, None):
                self._known = {key: known for key, known in self._known.items() if known.caller.tenant.id != tenant.id}

    def _forget_everything(self) -> None:
        self._gaps += 1
        self._known.clear()
        self._tenants.clear()


async def authenticate_once(control: Control, token: str) -> Caller:
    """For a command, which has no change feed and so keeps nothing."""
    events = Events()
    try:
        return await Authenticator(control, Feed(control, events), events).authenticate(f"Bearer {token}")
    except Unauthenticated as refused:
        raise Failure(Code.FORBIDDEN, "The token was refused.", refused.message) from None


def _bearer_token(header: str | None) -> str:
    scheme, _, token = (header or "").strip().partition(" ")
    token = token.strip()
    if scheme.lower() == "bearer" and tokens.TOKEN.fullmatch(token):
        return token
    if not header:
        raise Unauthenticated("missing", "The token is missing. Send the header `Authorization: Bearer gp_...`.")
    if _PLACEHOLDER.fullmatch(token or scheme):
        raise Unauthenticated(
            "uninterpolated",
            "The header holds an un-interpolated placeholder, such as ${env:MCP_TOKEN}, in place of the token. "
            "Start the editor from a shell that has the variable, or put the token itself into its "
            "configuration with `gatepost connect --token -`.",
        )
    if scheme.lower() == "bearer" and not token:
        raise Unauthenticated("missing", "The token is missing after `Bearer`. Is its environment variable empty?")
    raise Unauthenticated(
        "malformed",
        "The Authorization header is malformed. It must be `Bearer`, a space, and the whole token: "
        "46 characters that start with gp_.",
    )


def _recognise(row: Row, tenant: Tenant) -> _Known:
    scopes = ROLE_SCOPES[row["role"]]
    caller = Caller(
        tenant=tenant,
        actor=row["actor"],
        member_id=row["member_id"],
        scopes=scopes if row["scopes"] is None else scopes & set(map(Scope, row["scopes"])),
        credential=row["id"],
        is_agent=row["is_agent"],
        expires_at=row["expires_at"].timestamp(),
        issuers=frozenset(row["issuers"]),
    )
    if row["revoked_at"]:
        return _Known(caller, ("revoked", "The token was revoked. Ask for a new one."))
    if tenant.suspended:
        return _Known(caller, ("suspended", "The token's tenant is suspended. Ask an operator to resume it."))
    if row["suspended"]:
        return _Known(caller, ("suspended", "The token's member is suspended. Ask a tenant admin."))
    return _Known(caller, None)
