"""Browsing the schema, and trying tools through the pipeline that MCP clients use."""

from collections.abc import Mapping, Sequence

import orjson
from mcp_types.version import LATEST_HANDSHAKE_VERSION
from starlette.responses import Response

from app.aio.budget import RequestClaim, decoded_size, offload, sender
from app.console import tool_form
from app.console.console_request import ConsoleRequest, page
from app.console.paging import sliced
from app.core.call import Call, Client, Question, SessionOptions
from app.core.codec import Json
from app.core.errors import Failure, ProtocolError, invalid, not_found
from app.core.model import Caller, Scope
from app.features.sql import describe
from app.postgres.catalog.snapshot import Relation
from app.web.site import site_of

_TABLES_A_PAGE = 100
_CLIENT = Client(LATEST_HANDSHAKE_VERSION, "console", {})


class _NoWayBack:
    """A page gets one answer, so nothing can be asked or streamed."""

    can_stream = False

    def __init__(self, caller: Caller) -> None:
        self._caller = caller

    async def open_stream(self) -> None: ...

    async def notify(self, method: str, params: Json) -> None: ...

    async def request(self, question: Question) -> Json | None:
        return None

    async def options(self) -> SessionOptions:
        return SessionOptions()

    async def set_log_level(self, level: str) -> None: ...

    async def set_subscribed(self, uri: str, *, subscribed: bool) -> None: ...

    async def current_caller(self) -> Caller:
        return self._caller


async def _schema(visit: ConsoleRequest) -> Response:
    visit.caller.require(Scope.DB_READ)
    if not visit.caller.tenant.databases:
        return visit.render("schema.html", database=None)
    await visit.console.pipeline.limiter.admit(visit.caller)
    source = visit.console.sources.get(visit.caller.tenant, visit.asked("database"))
    if table := visit.asked("table"):
        definition = (await describe.detail(source, [table])).partition("\n")[2]
        relation = (await source.catalog.snapshot_with([table])).named(table)[0]
        return visit.render("table.html", database=source.database.name, relation=relation, definition=definition)
    snapshot: Mapping[int, Relation] = {}
    oids: Sequence[int] = ()
    try:
        if search := visit.asked("search"):
            snapshot, oids = await describe.find(source, search[:500])
        else:
            oids = list(snapshot := await source.catalog.snapshot())
    except Failure as failure:
        visit.problem = failure  # The page stays, for its choice of the other databases.
    chosen = sliced(visit, oids, _TABLES_A_PAGE)
    relations = chosen._replace(shown=await offload(lambda: [snapshot[oid] for oid in chosen.shown]))
    return visit.render("schema.html", database=source.database.name, relations=relations)


async def _listed_tools(visit: ConsoleRequest) -> list[Json]:
    listing = (await visit.console.pipeline.registries.of(visit.caller.tenant)).listing(visit.caller, "tools")
    return await offload(lambda: [orjson.loads(orjson.dumps(each)) for each in listing])


async def _tool(visit: ConsoleRequest) -> Json:
    name = visit.request.path_params["name"]
    for tool in await _listed_tools(visit):
        if tool["name"] == name:
            return tool
    raise not_found("tool of yours called", name, "The Tools page lists what you can call.")


async def _tools(visit: ConsoleRequest) -> Response:
    return visit.render("tools.html", tools=await _listed_tools(visit))


async def _try(visit: ConsoleRequest, result: Json | None = None) -> Response:
    tool = await _tool(visit)
    fields = tool_form.fields(tool)
    return visit.render(
        "tool.html",
        tool=tool,
        fields=[each for each in fields if not each.is_confirmation],
        writes=any(each.is_confirmation for each in fields),
        blocks=[] if result is None else tool_form.blocks(result),
        is_error=bool(result and result.get("isError")),
    )


async def _run(visit: ConsoleRequest) -> Response:
    tool, caller = await _tool(visit), visit.caller
    typed = [(field, visit.sent(f"argument {field.name}")) for field in tool_form.fields(tool)]
    arguments = await offload(lambda: {field.name: field.value(text) for field, text in typed if text})
    call = Call(caller, _CLIENT, _NoWayBack(caller), "tools/call", {"name": tool["name"], "arguments": arguments})
    call.address = site_of(visit.request).address(visit.request)
    encoded = orjson.dumps(arguments)
    call.size = len(encoded)
    sender.set(caller.tenant.id)
    try:
        with RequestClaim() as claim:
            claim.resize(decoded_size(encoded))
            return await _try(visit, await visit.console.pipeline.serve(call))
    except ProtocolError as error:
        raise invalid(error.message, "") from None


routes = [
    page("/schema", "member", _schema),
    page("/tools", "member", _tools),
    page("/tools/{name}", "member", _try, run=_run),
]
