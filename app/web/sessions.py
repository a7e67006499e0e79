"""Browser sessions. The cookie is a random value, and each request works out afresh what it may do."""

import hashlib
import hmac
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal
from uuid import UUID

import orjson
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import Response

from app.core.codec import dumps
from app.core.errors import Code, Failure, Unauthenticated
from app.core.model import Caller
from app.identity.authenticator import Authenticator
from app.identity.person import Person
from app.store import tokens
from app.store.control import Control
from app.web.requests import MAX_FORM_BYTES, read_form

Kind = Literal["token", "person", "operator"]

LIFE = timedelta(hours=12)
_COOKIE = re.compile(r"gpb_[A-Za-z0-9_-]{43}")


@dataclass(frozen=True)
class Visitor:
    cookie: str
    caller: Caller | None = None
    person: Person | None = None
    is_operator: bool = False

    @property
    def csrf(self) -> str:
        return hashlib.sha256(f"csrf {self.cookie}".encode()).hexdigest()


class Sessions:
    def __init__(self, control: Control, authenticator: Authenticator, *, is_https: bool) -> None:
        self._control = control
        self._authenticator = authenticator
        self._is_https = is_https
        # The prefix keeps a neighbouring subdomain from planting a cookie.
        self._cookie = "__Host-gatepost" if is_https else "gatepost"

    def through(self, control: Control) -> "Sessions":
        return Sessions(control, self._authenticator, is_https=self._is_https)

    async def visitor(self, request: Request) -> Visitor:
        """Somebody who is not signed in gets a cookie too, so that the sign-in form has a CSRF token."""
        if not _COOKIE.fullmatch(cookie := request.cookies.get(self._cookie, "")):
            return Visitor(tokens.new_secret("gpb"))
        row = await self._control.row(
            "select * from browser_session where digest = $1 and expires_at > now()", tokens.digest(cookie)
        )
        if row is None:
            return Visitor(cookie)
        caller, person = None, Person(*orjson.loads(row["person"])) if row["person"] else None
        with suppress(Unauthenticated):
            if row["token_digest"]:
                caller = (await self._authenticator.status(row["token_digest"])).admitted()
            elif person and row["member_id"]:
                caller = (await self._authenticator.member(row["member_id"], f"sso:{person.subject}"[:200])).admitted()
        return Visitor(cookie, caller, person, row["kind"] == "operator")

    async def form(self, request: Request, visitor: Visitor, max_bytes: int = MAX_FORM_BYTES) -> QueryParams:
        """The only way to read a page's form, so that none goes without its CSRF check."""
        form = await read_form(request, max_bytes)
        is_ours = request.headers.get("sec-fetch-site", "same-origin") == "same-origin"
        if not (is_ours and hmac.compare_digest(form.get("csrf", "").encode(), visitor.csrf.encode())):
            raise Failure(Code.FORBIDDEN, "The form is out of date, or came from another site.", "Reload the page.")
        return form

    async def start(
        self, response: Response, old: Visitor, kind: Kind, *, token: str | None = None, person: Person | None = None
    ) -> Visitor:
        await self.end(old)
        visitor = Visitor(tokens.new_secret("gpb"), person=person)
        await self._control.fetch(
            """insert into browser_session (digest, kind, token_digest, person, expires_at)
               values ($1, $2, $3, $4, now() + $5)""",
            tokens.digest(visitor.cookie),
            kind,
            token and tokens.digest(token),
            person and dumps([*person]),
            LIFE,
        )
        self.remember(response, visitor)
        return visitor

    async def choose(self, visitor: Visitor, member_id: UUID) -> None:
        sql = "update browser_session set member_id = $2 where digest = $1"
        await self._control.fetch(sql, tokens.digest(visitor.cookie), member_id)

    async def end(self, visitor: Visitor) -> None:
        await self._control.fetch("delete from browser_session where digest = $1", tokens.digest(visitor.cookie))

    async def expire(self) -> None:
        await self._control.fetch("delete from browser_session where expires_at < now()")

    def remember(self, response: Response, visitor: Visitor) -> Response:
        # Lax, because an OAuth client and the identity provider both send people here from another site.
        response.set_cookie(self._cookie, visitor.cookie, secure=self._is_https, httponly=True, samesite="lax")
        return response
