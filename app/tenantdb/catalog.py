"""What a role can read in its database, reloaded only when the system catalogs have changed."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from app.core.codec import Json
from app.tenantdb.row_security import HIDES_ALL_ROWS

FRESH_SECONDS = 1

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

# A partition, or a child table that adds no column, is a part of its parent and is not listed.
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
    c.oid::bigint, c.oid::regclass::text, r.nspname, c.relname, c.relkind,
    case when below.oid is null then nullif(c.reltuples, -1)::numeric
         else nullif(coalesce(below.estimate, 0) + greatest(c.reltuples, 0)::numeric * (c.relkind <> 'p')::int,
                     case when below.has_unknown then 0 end) end::bigint,
    case when c.relkind = 'p' then 0 else coalesce(below.tables, 0) end,
    (select description from pg_description where objoid = c.oid and classoid = c.tableoid and objsubid = 0),
    {HIDES_ALL_ROWS},
    (select json_agg(json_build_array(
                a.attnum, quote_ident(a.attname), format_type(a.atttypid, a.atttypmod), a.attnotnull, d.description,
                case when t.typtype = 'e' or t.oid >= 16384 then array(
                    select enumlabel from pg_enum where enumtypid in (t.oid, t.typelem, t.typbasetype)
                    order by enumsortorder) end) order by a.attnum)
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
where not exists (select from parts where parts.oid = c.oid)
order by not pg_table_is_visible(c.oid), r.nspname, c.relname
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
    'definition', case when c.relkind in ('v', 'm') then pg_get_viewdef(c.oid, true) end)
from pg_class c where c.oid = any($1::oid[])
"""


class Attribute(NamedTuple):
    number: int
    name: str
    """Quoted where SQL needs it."""
    type: str
    not_null: bool
    comment: str | None
    labels: Sequence[str] | None


class Key(NamedTuple):
    kind: str
    """p(rimary), u(nique), f(oreign), or n for a NOT NULL that was never validated."""
    columns: Sequence[int]
    target: int
    target_columns: Sequence[int] | None
    has_period: bool
    """Its last column is a range, which is matched by overlap and not by equality."""
    caveat: str | None
    """Why some rows may break it."""


@dataclass(frozen=True, slots=True)
class Relation:
    oid: int
    sql_name: str
    """As a query must write it: quoted and qualified where needed."""
    schema: str
    name: str
    kind: str
    estimate: int | None
    child_tables: int
    comment: str | None
    all_rows_hidden: bool
    attributes: dict[int, Attribute]
    keys: Sequence[Key]


@dataclass(frozen=True, eq=False)
class Snapshot:
    relations: dict[int, Relation]
    time_zone: str = ""

    def named(self, name: str) -> list[Relation]:
        """By its SQL name if that matches, else by any spelling that ignores case, quotes and the schema."""
        alike = self._by_loose_name.get(loosely(name), [])
        exact = [relation for relation in alike if relation.sql_name == name.strip()]
        return exact or [relation for relation in alike if loosely(relation.sql_name) == loosely(name)] or alike

    @cached_property
    def _by_loose_name(self) -> dict[str, list[Relation]]:
        index: dict[str, list[Relation]] = {}
        for relation in self.relations.values():
            for spelling in (relation.name, f"{relation.schema}.{relation.name}"):
                index.setdefault(loosely(spelling), []).append(relation)
        return index


def loosely(name: str) -> str:
    return name.strip().replace('"', "").lower()


class Catalog:
    def __init__(self, fetch_json: Callable[..., Awaitable[list[Any]]], schemas: Sequence[str]) -> None:
        self._fetch_json = fetch_json
        self._schemas = list(schemas)
        self._snapshot = Snapshot({})
        self._fingerprint: object = None
        self._checked_at = float("-inf")
        self._checking = asyncio.Lock()

    async def snapshot(self, max_age: float = FRESH_SECONDS) -> Snapshot:
        oldest = time.monotonic() - max_age
        if self._checked_at < oldest:
            async with self._checking:
                if self._checked_at < oldest:
                    await self._check()
        return self._snapshot

    async def details(self, relations: Sequence[Relation]) -> dict[int, Json]:
        found = await self._fetch_json(_DETAILS, [relation.oid for relation in relations])
        return {detail["oid"]: detail for detail in found}

    def expire(self) -> None:
        self._checked_at = float("-inf")

    async def _check(self) -> None:
        started = time.monotonic()
        [fingerprint] = await self._fetch_json(_FINGERPRINT)
        if fingerprint != self._fingerprint:
            rows = await self._fetch_json(_RELATIONS, self._schemas)
            self._snapshot = Snapshot({row[0]: _relation(row) for row in rows}, time_zone=fingerprint[0])
        self._fingerprint, self._checked_at = fingerprint, started


def _relation(row: list[Any]) -> Relation:
    *facts, attributes, keys = row
    by_number = {attribute[0]: Attribute(*attribute) for attribute in attributes or ()}
    return Relation(*facts, attributes=by_number, keys=[Key(*key) for key in keys or ()])  # type: ignore[misc]
