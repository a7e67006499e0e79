"""What a role can read in its database, reloaded only when the system catalogs have changed."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Any
from weakref import WeakValueDictionary

from app.aio.budget import offload
from app.core.codec import Json
from app.postgres.catalog.row_security import HIDES_ALL_ROWS
from app.postgres.catalog.shelf import Shelf
from app.postgres.catalog.snapshot import Snapshot, normalize_name, suffixes
from app.postgres.driver.connection import json_of
from app.postgres.driver.wire import Reply, ResultLimit

FRESH_SECONDS = 1
MAX_TABLES = 75_000
MAX_LABELS = 1000
_MAX_COMMENT_CHARS = 4000
_TABLE_LIMIT = ResultLimit(MAX_TABLES, size=32_000_000)
_LABEL_LIMIT = ResultLimit(10_000, size=2_000_000)
_EMPTY = Snapshot([], {}, "")

_shelf = Shelf()
_loading: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

USER_SCHEMA = "n.nspname !~ '^pg_' and n.nspname not in ('information_schema', 'gatepost')"
IN_SCHEMAS = "(cardinality($1::name[]) = 0 or n.nspname = any($1))"
USER_RELATION = f"""c.relkind in ('r', 'p', 'v', 'm', 'f') and {USER_SCHEMA}
    and not exists (select from pg_depend where classid = c.tableoid and objid = c.oid and deptype = 'e')"""
_READABLE = f"""
    select c.oid, n.nspname from pg_class c join pg_namespace n on n.oid = c.relnamespace
    where c.relkind in ('r', 'p', 'v', 'm', 'f') and {USER_SCHEMA} and {IN_SCHEMAS}
      and has_schema_privilege(n.oid, 'usage') and has_any_column_privilege(c.oid, 'select')
"""

# Any DDL or GRANT writes a catalog row, and so changes that catalog's count or its sum of row versions.
_VERSIONS = ", ".join(
    f"(select count(*) || ':' || sum(hashint8(xmin::text::bigint)) from {catalog})"
    for catalog in (
        "pg_class",
        "pg_attribute where attrelid >= 16384 and attnum > 0",
        "pg_constraint",
        "pg_description where objoid >= 16384",
        "pg_enum",
        "pg_type",
        "pg_namespace",
        "pg_policy",
        "pg_auth_members",
        "pg_inherits",
        "pg_trigger where tgenabled = 'D'",
    )
)
_FINGERPRINT = f"""
select json_build_array(current_setting('TimeZone'), {_VERSIONS}, (select sum(reltuples::numeric) from pg_class))
"""

# A partition, or a child table that adds no column, is a part of its parent, and is shown only by name.
_RELATIONS = f"""
with recursive readable as ({_READABLE}),
family(ancestor, oid) as (
    select inhparent, inhrelid from pg_inherits
    union
    select ancestor, inhrelid from family join pg_inherits on inhparent = family.oid),
descendants as (
    select ancestor as oid, count(*) as tables, bool_or(reltuples < 0 and relkind <> 'p') as has_unknown,
           sum(reltuples::numeric) filter (where reltuples >= 0 and relkind <> 'p') as estimate
    from family join pg_class using (oid) group by 1),
parts as (
    select family.oid from family join readable on readable.oid = ancestor
    where not exists (select from pg_attribute
                      where attrelid = family.oid and attnum > 0 and attinhcount = 0 and not attisdropped))
select json_build_array(
    c.oid::bigint,
    case when r.nspname = any($3::name[]) then format('%I.%I', r.nspname, c.relname) else c.oid::regclass::text end,
    r.nspname, c.relname, c.relkind,
    case when below.oid is null then nullif(c.reltuples, -1)::numeric
         else nullif(coalesce(below.estimate, 0) + greatest(c.reltuples, 0)::numeric * (c.relkind <> 'p')::int,
                     case when below.has_unknown then 0 end) end::bigint,
    case when c.relkind = 'p' then 0 else coalesce(below.tables, 0) end,
    (select left(description, {_MAX_COMMENT_CHARS}) from pg_description
     where objoid = c.oid and classoid = c.tableoid and objsubid = 0),
    {HIDES_ALL_ROWS},
    (select json_agg(json_build_array(
                a.attnum, quote_ident(a.attname), format_type(a.atttypid, a.atttypmod), a.attnotnull,
                left(d.description, {_MAX_COMMENT_CHARS}),
                case when t.oid < 16384 then 0 when t.typtype = 'e' then t.oid else greatest(t.typelem, t.typbasetype)
                end::bigint) order by a.attnum)
     from pg_attribute a join pg_type t on t.oid = a.atttypid
     left join pg_description d on d.objoid = c.oid and d.classoid = c.tableoid and d.objsubid = a.attnum
     where a.attrelid = c.oid and a.attnum > 0 and not a.attisdropped
       and has_column_privilege(c.oid, a.attnum, 'select')),
    (select json_agg(key order by contype desc, conname)
     -- Where pg_constraint is too old to have these two columns, their names fall through to this row.
     from (select false as conperiod, true as conenforced) before_18, lateral (
         select contype, conname, json_build_array(contype, conkey, confrelid::bigint, confkey, conperiod, case
             when not conenforced or exists (select from pg_trigger where tgconstraint = k.oid and tgenabled = 'D')
                 then 'NOT ENFORCED'
             when not convalidated then 'NOT VALID' end) as key
         from pg_constraint k
         where conrelid = c.oid and (contype in ('p', 'u', 'f') or contype = 'n' and not convalidated)) keys))
from readable r join pg_class c using (oid) left join descendants below using (oid)
where case when $2::text[] is null then not exists (select from parts where parts.oid = c.oid)
           else lower(replace(c.relname, '"', '')) = any($2) end
order by not pg_table_is_visible(c.oid), r.nspname, c.relname
limit {MAX_TABLES + 1}
"""

# Once for each type, however many columns have it.
_LABELS = f"""
select json_build_array(enumtypid::bigint, (array_agg(enumlabel order by enumsortorder))[:{MAX_LABELS + 1}])
from pg_enum group by enumtypid order by count(*)
"""

# An index or check that involves a withheld column would give its name away.
_HIDES_NOTHING = """not exists (
    select from pg_depend d where d.classid = {0}.tableoid and d.objid = {0}.oid and d.refobjid = c.oid
    and d.refobjsubid > 0 and not has_column_privilege(c.oid, d.refobjsubid::smallint, 'select'))"""

_DETAILS = f"""
select json_build_object(
    'oid', c.oid::bigint,
    'defaults', (select json_object_agg(a.attnum, case
                     when a.attidentity <> '' then 'generated as identity'
                     when a.attgenerated <> '' then 'generated as ' || pg_get_expr(f.adbin, c.oid)
                     else 'default ' || pg_get_expr(f.adbin, c.oid) end)
                 from pg_attribute a left join pg_attrdef f on f.adrelid = c.oid and f.adnum = a.attnum
                 where a.attrelid = c.oid and (f.oid is not null or a.attidentity <> '')
                   and {_HIDES_NOTHING.format("f")}),
    'indexes', array(select case when x.indisunique then 'unique ' else '' end || 'index ' || quote_ident(i.relname)
                            || ' ' || substring(pg_get_indexdef(i.oid) from ' USING (.*)')
                            || case when x.indisvalid then '' else ' INVALID' end
                     from pg_index x join pg_class i on i.oid = x.indexrelid
                     where x.indrelid = c.oid and {_HIDES_NOTHING.format("i")}
                       and (select bool_and(n = 0 or has_column_privilege(c.oid, n, 'select')) from unnest(x.indkey) n)
                     order by i.relname),
    'checks', array(select pg_get_constraintdef(k.oid, true) from pg_constraint k
                    where k.conrelid = c.oid and k.contype in ('c', 'x') and {_HIDES_NOTHING.format("k")}
                    order by k.conname),
    'partitioned_by', case when has_table_privilege(c.oid, 'select') then pg_get_partkeydef(c.oid) end,
    'definition', case when c.relkind in ('v', 'm') then left(pg_get_viewdef(c.oid, true), 200000) end)
from pg_class c where c.oid = any($1::oid[])
"""


class Catalog:
    def __init__(
        self,
        fetch_json: Callable[..., Awaitable[list[Any]]],
        fetch_raw: Callable[..., Awaitable[Reply]],
        added_schemas: Callable[[], Awaitable[list[str]]],
        schemas: Sequence[str],
        owner: Hashable,
    ) -> None:
        self.owner = owner
        self._fetch_json = fetch_json
        self._fetch_raw = fetch_raw
        self._added_schemas = added_schemas
        self._schemas = list(schemas)
        self._snapshot = _EMPTY
        self._fingerprint: object = None
        self._checked_at = float("-inf")
        self._checking = asyncio.Lock()

    async def snapshot(self, max_age: float = FRESH_SECONDS) -> Snapshot:
        oldest = time.monotonic() - max_age
        if self._checked_at < oldest:
            async with self._checking:
                if self._checked_at < oldest:
                    await self._check()
        _shelf.touch(self)
        return self._snapshot

    async def snapshot_with(self, names: Sequence[str]) -> Snapshot:
        """One that is up to date, and has these tables even if they are parts or the database has too many to hold."""
        snapshot = await self.snapshot(max_age=0)
        if missing := await snapshot.compute(lambda: [name for name in names if not snapshot.named(name)]):
            by_name = await self._load(
                snapshot.time_zone, [each for name in names for each in suffixes(normalize_name(name))]
            )
            if await by_name.compute(lambda: any(map(by_name.named, missing))):
                return by_name
        return snapshot

    async def details(self, oids: Sequence[int]) -> dict[int, Json]:
        found = await self._fetch_json(_DETAILS, list(oids))
        return {detail["oid"]: detail for detail in found}

    def expire(self) -> None:
        self._checked_at = float("-inf")

    def drop(self) -> None:
        _shelf.remove(self)
        self._snapshot, self._fingerprint, self._checked_at = _EMPTY, None, float("-inf")

    async def _check(self) -> None:
        started = time.monotonic()
        [fingerprint] = await self._fetch_json(_FINGERPRINT)
        if fingerprint != self._fingerprint:
            self.drop()  # First, so that two are never held at once.
            self._snapshot = await self._load(time_zone=fingerprint[0])
            _shelf.add(self, self._snapshot.memory)
        self._fingerprint, self._checked_at = fingerprint, started

    async def _load(self, time_zone: str, only: Sequence[str] | None = None) -> Snapshot:
        # One at a time for each owner, since its size is not known until it has arrived.
        async with _loading.setdefault(self.owner, asyncio.Lock()):
            return await self._fetch(time_zone, only)

    async def _fetch(self, time_zone: str, only: Sequence[str] | None) -> Snapshot:
        tables = await self._fetch_raw(_RELATIONS, _TABLE_LIMIT, self._schemas, only, await self._added_schemas())
        enums = await self._fetch_raw(_LABELS, _LABEL_LIMIT)

        def build() -> Snapshot:
            labels = dict(map(json_of, [] if enums.full_sizes else enums.rows))
            return Snapshot([] if tables.full_sizes else tables.rows, labels, time_zone, is_partial=tables.has_more)

        return await offload(build)
