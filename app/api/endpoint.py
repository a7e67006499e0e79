"""One request to the API. A handler's signature says what it takes and gives, here and in the OpenAPI document."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_type_hints

import orjson
from pydantic import BaseModel, ValidationError
from starlette.requests import Request
from starlette.responses import Response

from app.aio.budget import offload_if
from app.core.codec import LARGE_BYTES
from app.core.errors import Code, ControlUnavailable, Failure, Unauthenticated
from app.core.spec import problems_in, refusal
from app.identity import bearer
from app.manage import operators
from app.manage.file import MAX_BYTES
from app.manage.principal import Level, Principal
from app.manage.specs import MemberSpec
from app.web.errors import status_of
from app.web.managers import Managers
from app.web.requests import MAX_FORM_BYTES, read_body
from app.web.site import site_of

PREFIX = "/api/v1"

Handler = Callable[..., Awaitable[BaseModel]]


@dataclass(frozen=True)
class Endpoint:
    method: str
    path: str
    level: Level
    """The least that may call it. The operation itself decides, and this refuses before a body is read."""
    handler: Handler
    ends_access: bool = False

    @cached_property
    def models(self) -> dict[str, type[BaseModel]]:
        """Those of `query`, `body` and `return`."""
        return {
            name: hint for name, hint in get_type_hints(self.handler).items() if name in {"query", "body", "return"}
        }

    async def respond(self, request: Request) -> Response:
        try:
            answer = await self._run(request)
        except Unauthenticated as refused:
            await site_of(request).record_refusal(request, refused)
            body = {"error": "unauthenticated", "message": refused.message, "hint": "Send a working bearer token."}
            return reply(body, refused.status, {"www-authenticate": "Bearer"})
        except ControlUnavailable:
            failure = Failure(Code.DATABASE_UNAVAILABLE, "The gateway cannot use its control database.", "Try again.")
            return failed(failure)
        except Failure as failure:
            return failed(failure)
        return reply(answer.model_dump(warnings=False))

    async def _run(self, request: Request) -> BaseModel:
        managers: Managers = request.app.state.managers
        principal = await _principal(request)
        manager = managers.of(principal)
        await managers.admit(principal, "api", is_change=self.method != "GET", ends_access=self.ends_access)
        own_tenant = principal.caller and principal.caller.tenant.name
        principal.require(self.level, request.path_params.get("tenant", own_tenant))
        given: dict[str, Any] = dict(request.path_params)
        try:
            if model := self.models.get("query"):
                given["query"] = model.model_validate(dict(request.query_params))
            if model := self.models.get("body"):
                content = await read_body(request, MAX_FORM_BYTES if principal.caller else MAX_BYTES)
                given["body"] = await offload_if(
                    len(content) > LARGE_BYTES, model.model_validate_json, content or b"{}"
                )
        except ValidationError as error:
            raise refusal(problems_in(error, "The body")) from None
        # Of the changes to a member, only a suspension ends access.
        if isinstance(body := given.get("body"), MemberSpec) and not body.suspended:
            await managers.admit(principal, "api", is_change=True, ends_access=False)
        return await self.handler(manager, **given)


async def _principal(request: Request) -> Principal:
    """A cookie counts for nothing here, so no other site can make a browser call it."""
    site, header = site_of(request), request.headers.get("authorization")
    scheme, token = bearer.split(header)
    if scheme == "bearer" and operators.is_token(token):
        return await operators.authenticate(site.control, token, site.address(request))
    return Principal.member(await site.authenticator.authenticate(header), site.address(request))


def failed(failure: Failure) -> Response:
    status = 409 if failure.code is Code.BLOCKED else status_of(failure)
    wait = failure.details.get("retry_after_seconds")
    return reply(failure.to_json(), status, {"retry-after": str(wait)} if wait else {})


def reply(body: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    headers = {"cache-control": "no-store", "x-content-type-options": "nosniff"} | (headers or {})
    return Response(orjson.dumps(body, option=orjson.OPT_UTC_Z), status, headers, "application/json")
