"""What the names in a statement stand for in the tenant's catalog."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Literal, NamedTuple, get_args

from app.postgres.catalog.row_security import (
    HIDES_ALL_ROWS,
    READS_HIDDEN_TABLE,
    SAMPLES_GUARDED_ROWS,
    SKIPS_PARENTS_POLICIES,
)
from app.postgres.guard.parser import Name

Kind = Literal["function", "operator", "relation", "type"]
Key = tuple[Kind, str]

KINDS: tuple[Kind, ...] = get_args(Kind)
SYSTEM_SCHEMAS = frozenset({"pg_catalog", "information_schema", "pg_toast"})

_IN_EXTENSION = "exists (select from pg_depend where classid = {0}.tableoid and objid = {0}.oid and deptype = 'e')"
# A column's type has an = of its own that is off the search path, and a cast by which another one steps in.
_LACKS_OPERATORS = """exists (
    select from pg_attribute a join pg_type declared on declared.oid = a.atttypid
    join pg_type t on t.oid = coalesce(nullif(declared.typbasetype, 0), nullif(declared.typelem, 0), declared.oid)
    where a.attrelid = c.oid and a.atttypid >= 16384 and t.oid >= 16384
      and exists (select from pg_cast where castsource = t.oid and castcontext = 'i' and casttarget = 'text'::regtype)
      and exists (select from pg_operator o where (oprname, oprleft, oprright) = ('=', t.oid, t.oid)
                  and not pg_operator_is_visible(o.oid)))"""
# The types, among those given and all that they are made of, whose text is the name of whatever has that OID.
_NAMING_TYPES = """array(
    with recursive part(oid) as (
        select unnest({})
        union
        select inner_type from part join pg_type whole using (oid), lateral (
            select whole.typbasetype union all select whole.typelem
            union all select atttypid from pg_attribute where attrelid = whole.typrelid and attnum > 0
            union all select rngsubtype from pg_range where whole.oid in (rngtypid, rngmultitypid)) parts(inner_type))
    select typname from part join pg_type using (oid)
    where typnamespace = 'pg_catalog'::regnamespace and typname ~ '^(reg|aclitem)')"""


class Entry(NamedTuple):
    """One catalog object that has a given name."""

    schema: str
    is_visible: bool
    function: str
    flags: Sequence[str]
    fewest_arguments: int
    most_arguments: int | None
    naming_types: Sequence[str]
    """Looked up only for a confined database."""

    def answers_to(self, name: Name) -> bool:
        return self.schema == name.schema if name.schema else self.is_visible

    def takes(self, arguments: int | None) -> bool:
        if arguments is None:
            return True
        return self.fewest_arguments <= arguments and (self.most_arguments is None or arguments <= self.most_arguments)


Known = Mapping[Key, Sequence[Entry]]


@cache
def look_up(*, is_confined: bool) -> str:
    """SQL that takes a list of names for each of KINDS, and gives a kind, a name and an Entry for each object."""
    naming_types = _NAMING_TYPES.format("types") if is_confined else "'{}'::name[]"
    return f"""
select json_build_array(kind, name, nspname, is_visible, function_name, flags, fewest, most, {naming_types}) from (
    select named.kind, named.name, named.namespace, p.proname as function_name,
           named.namespace in (select oid from pg_namespace where nspname = any(current_schemas(true))) as is_visible,
           p.pronargs - p.pronargdefaults as fewest, case when p.provariadic = 0 then p.pronargs end as most,
           array_remove(array[
               case when p.provolatile = 'v' or exists (
                   select from pg_aggregate a join pg_proc step on step.oid in (a.aggtransfn, a.aggfinalfn)
                   where a.aggfnoid = p.oid and step.provolatile = 'v') then 'volatile' end,
               case when p.pronamespace = 'pg_catalog'::regnamespace or l.lanname = 'c' or {_IN_EXTENSION.format("p")}
                   then 'packaged' end,
               case when p.prosecdef then 'runs_as_owner' end,
               case when unary.oid is not null then 'takes_value' end,
               case when unary.typtype in ('c', 'p', 'd') then 'takes_row' end], null) as flags,
           p.prorettype || coalesce(p.proallargtypes, p.proargtypes::oid[]) as types
    from (select 'function' as kind, proname as name, pronamespace as namespace, oid
          from pg_proc where proname = any($1::name[])
          union all
          select 'operator', oprname, oprnamespace, oprcode from pg_operator
          where oprname = any($2::name[]) and oid >= 16384) named
    join pg_proc p on p.oid = named.oid
    join pg_language l on l.oid = p.prolang
    left join pg_type unary on unary.oid = p.proargtypes[0] and p.pronargs - p.pronargdefaults <= 1
                           and unary.typname <> 'internal'
    union all
    select 'relation', relname, relnamespace, null, pg_table_is_visible(c.oid), 0, 0, array_remove(array[
        case when not has_table_privilege('public', c.oid, 'select') then 'private' end,
        case when has_any_column_privilege(c.oid, 'select, insert, update')
            or has_table_privilege(c.oid, 'delete, truncate') then 'granted' end,
        case when {_IN_EXTENSION.format("c")} then 'packaged' end,
        case when {_LACKS_OPERATORS} then 'lacks_operators' end,
        case when {HIDES_ALL_ROWS} then 'all_rows_hidden' end,
        case when {READS_HIDDEN_TABLE} then 'reads_hidden_table' end,
        case when {SAMPLES_GUARDED_ROWS} then 'samples_guarded_rows' end,
        case when {SKIPS_PARENTS_POLICIES} then 'skips_policies' end], null), array[c.reltype]
    from pg_class c where relname = any($3::name[])
    union all
    select 'type', typname, typnamespace, null, pg_type_is_visible(t.oid), 0, 0, array_remove(array[
        case when t.typrelid <> 0 then 'composite' end,
        case when (select typrelid <> 0 from pg_type where oid = t.typelem) then 'array_of_rows' end,
        case when {_IN_EXTENSION.format("t")} or exists (
            select from pg_type element where oid = t.typelem and {_IN_EXTENSION.format("element")})
            then 'packaged' end], null), array[t.oid]
    from pg_type t where typname = any($4::name[])
) found join pg_namespace n on n.oid = namespace
"""
