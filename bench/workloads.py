"""What is measured. A workload prepares a server, and returns the calls that wrk then sends in turn."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from bench import listings
from bench.client import KEY, KEY_AS_NUMBER, Call, Markers, Request, tool
from bench.servers.base import LOOKUP_NAME, Server
from bench.servers.gatepost import Gatepost

Prepare = Callable[[Server], Sequence[Call]]

# data.sql makes 200,000 orders, so a range of up to 1,000 fits after any of these keys.
_KEYS = 199_000


@dataclass(frozen=True)
class Workload:
    title: str
    prepare: Prepare
    """Returns no calls for a server that takes no part."""
    targets: Mapping[str, float] = field(default_factory=dict)
    """The least ratio to each peer that Gatepost aims for."""


def _orders(token: str, request: Request, rows: int) -> Call:
    return Call(token, request, _KEYS, Markers("ref-", digits=6, count=rows))


def _select(server: Server, rows: int) -> Request:
    where = f"id = {KEY}" if rows == 1 else f"id >= {KEY} and id < {KEY} + {rows} order by id"
    return server.query(f"select * from orders where {where}", rows)


def _declared(server: Server) -> list[Call]:
    server.declare_lookup()
    return [_orders(server.token, tool(LOOKUP_NAME, id=KEY_AS_NUMBER), rows=1)]


def _ad_hoc(server: Server, rows: int) -> list[Call]:
    return [_orders(server.token, _select(server, rows), rows)]


def _schema(server: Server) -> list[Call]:
    return [Call(server.token, server.schema(), markers=Markers("field_", digits=2, count=49), contains=("placed_at",))]


def _tool_list(server: Server) -> list[Call]:
    return [Call(server.token, Request("tools/list", {}), contains=(f'"{server.schema().params["name"]}"',))]


def _many_tenants(gatepost: Gatepost, count: int) -> list[Call]:
    tokens = gatepost.add_tenants(*(f"one-of-{count}-{number}" for number in range(count)))
    return [_orders(token, _select(gatepost, 1), rows=1) for token in tokens]


def _gatepost_only(prepare: Callable[[Gatepost], Sequence[Call]]) -> Prepare:
    return lambda server: prepare(server) if isinstance(server, Gatepost) else ()


WORKLOADS = {
    "declared": Workload("declared tool, 1 row", _declared, {"toolbox": 0.7, "dbhub": 5}),
    "sql-1": Workload("ad-hoc SQL, 1 row", partial(_ad_hoc, rows=1), {"toolbox": 0.6, "dbhub": 3}),
    "sql-100": Workload("ad-hoc SQL, 100 rows", partial(_ad_hoc, rows=100), {"toolbox": 2, "dbhub": 3}),
    "sql-1000": Workload("ad-hoc SQL, 1,000 rows", partial(_ad_hoc, rows=1000), {"toolbox": 2, "dbhub": 3}),
    "schema": Workload("schema of 50 tables", _schema, {"toolbox": 10, "dbhub": 10}),
    "tools-list": Workload("tools/list", _tool_list),
    "listings-search": Workload("search of 2.2 million listings", _gatepost_only(listings.search)),
    "listings-market": Workload("market resource", _gatepost_only(listings.market)),
    "listings-completion": Workload("completion of a state", _gatepost_only(listings.completion)),
    **{
        f"tenants-{count}": Workload(
            f"ad-hoc SQL, 1 row, {count:,} tenants", _gatepost_only(partial(_many_tenants, count=count))
        )
        for count in (10, 100, 1000)
    },
}
DEFAULT = tuple(name for name, workload in WORKLOADS.items() if workload.targets)
