"""Hidden columns: which they are, and every other place where their values show."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from app.core.errors import Code, Failure, invalid, not_found
from app.core.model import Database
from app.postgres.provision.session import Session

Exposures = dict[str, list[str | None]]
"""By a relation's OID, the columns to withhold. None stands for all of them."""

_COLUMNS = """
select attrelid as relation, attname as name, format('%I.%I.%I', nspname, relname, attname) as full_name
from pg_attribute a join pg_class c on c.oid = attrelid join pg_namespace n on n.oid = relnamespace
where attnum > 0 and not attisdropped
"""
_FIND = f"""
select found.* from parse_ident($1) parts, lateral (
    select c.oid from pg_class c join pg_namespace n on n.oid = relnamespace
    where relname = parts[cardinality(parts) - 1] and coalesce(
        nspname = parts[cardinality(parts) - 2], nspname = any($2::name[]) or pg_table_is_visible(c.oid))
    order by array_position($2::name[], nspname) limit 1) named,
lateral ({_COLUMNS} and attname = parts[cardinality(parts)] and attrelid = named.oid) found
"""

# Each column that holds the values of the pg_attribute row `a`, or is computed from them.
_COPIES = """
select made.attrelid, made.attname from pg_depend d
left join pg_attrdef f on f.tableoid = d.classid and f.oid = d.objid
join pg_attribute made on made.attrelid = a.attrelid and made.attgenerated <> '' and made.attnum <> a.attnum
    -- On 14 the column itself depends on its sources, and from 15 its expression does.
    and made.attnum = case when d.classid = d.refclassid and d.objid = a.attrelid then d.objsubid else f.adnum end
where d.refclassid = 'pg_class'::regclass and d.refobjid = a.attrelid and d.refobjsubid = a.attnum
union all
select conrelid, referring.attname from pg_constraint k
join pg_attribute referring on attrelid = conrelid and attnum = conkey[array_position(confkey, a.attnum)]
where confrelid = a.attrelid
"""

# A column also shows through its table's partitions and parents, and through views that use it.
_EXPOSURES = f"""
with recursive exposed(relation, name) as (
    select * from unnest($1::oid[], $2::name[])
    union
    select next.* from exposed e, lateral (
        select attrelid, attname from pg_inherits join pg_attribute
            on attrelid = case when inhparent = e.relation then inhrelid else inhparent end and attname = e.name
        where e.relation in (inhparent, inhrelid)
        union all
        select copy.* from pg_attribute a, lateral ({_COPIES}) copy where a.attrelid = e.relation and a.attname = e.name
        union all
        select w.ev_class, null from pg_depend d join pg_rewrite w on w.oid = d.objid and d.classid = w.tableoid
        left join pg_attribute a on a.attrelid = d.refobjid and a.attnum = d.refobjsubid
        where d.refclassid = 'pg_class'::regclass and d.refobjid = e.relation and w.ev_type = '1'
          and w.ev_class <> e.relation
          and (e.name is null or a.attname = e.name or w.ev_action::text like '%:varattno 0 %')) next)
select relation, array_agg(name) as names from exposed group by 1
"""

_READABLE_COPIES = f"""
select distinct format('%s.%I', copy.attrelid::regclass, copy.attname) from pg_attribute a, lateral ({_COPIES}) copy
where a.attrelid in (select attrelid from pg_attribute where attacl is not null) and a.attnum > 0
  and not a.attisdropped and has_any_column_privilege(a.attrelid, 'select')
  and not has_column_privilege(a.attrelid, a.attnum, 'select')
  and has_column_privilege(copy.attrelid, copy.attname, 'select')
order by 1
"""

# A column that comes after all those that were granted or hidden was added since, and nobody chose to withhold it.
_WITHHELD = f"""
with role as (select oid from pg_roles where rolname = $1),
partly as (
    select attrelid, max(attnum) as last_granted from pg_attribute, aclexplode(attacl)
    where grantee = (table role) and privilege_type = 'SELECT' group by 1)
{_COLUMNS} and not has_column_privilege((table role), attrelid, attnum, 'select')
  and attrelid in (select attrelid from partly)
  and ($2::oid[] is null or attnum <= greatest(
      (select last_granted from partly where partly.attrelid = a.attrelid),
      (select max(listed.attnum) from unnest($2::oid[], $3::name[]) hidden(relation, name)
       join pg_attribute listed on (listed.attrelid, listed.attname) = (hidden.relation, hidden.name)
       where hidden.relation = a.attrelid)))
order by attrelid, attnum
"""
# A relation with every column hidden has no grant to show it. The role gets no future tables, so one that is newer
# than the role is not such a relation, unless a restore has made them all newer.
_WHOLLY_WITHHELD = f"""
with role as (select oid from pg_roles where rolname = $1)
{_COLUMNS} and relkind in ('r', 'p', 'v', 'm', 'f') and c.oid >= 16384 and (c.oid < (table role) or exists (
      select from pg_class newer, aclexplode(relacl) where newer.oid > (table role) and grantee = (table role)
      union all
      select from pg_attribute, aclexplode(attacl) where attrelid > (table role) and grantee = (table role)))
  and (cardinality($2::name[]) = 0 or nspname = any($2)) and has_schema_privilege((table role), n.oid, 'usage')
  and not has_any_column_privilege((table role), c.oid, 'select')
  and not exists (select from pg_default_acl, aclexplode(defaclacl) where grantee = (table role))
  and not exists (select from pg_depend where classid = c.tableoid and objid = c.oid and deptype = 'e')
  and not exists (select from pg_inherits where inhrelid = c.oid) and nspname <> 'gatepost'
order by relkind in ('v', 'm'), attrelid, attnum
"""

_STILL_READABLE = """
select attrelid::regclass::text from pg_attribute
where attrelid = $2 and attnum > 0 and not attisdropped and (attname = any($3) or array_position($3, null) is not null)
  and has_column_privilege($1::name, attrelid, attnum, 'select')
"""


class Column(NamedTuple):
    relation: str
    name: str
    full_name: str


async def columns_to_hide(
    session: Session,
    old: Database,
    role: str | None,
    hide: Sequence[str] = (),
    unhide: Sequence[str] = (),
    path: Sequence[str] = (),
) -> list[Column]:
    """What is stored, and what `role` was refused on purpose, with `hide` added and `unhide` taken away.

    A table's name is looked up in the reader's `path` first.
    """
    kept = []
    forgotten = set[str]()
    for name in old.hidden or ():
        if column := await _find(session, name):
            kept.append(column)
        elif spellings := [each for each in unhide if f".{name}".lower().endswith(f".{each.strip().lower()}")]:
            forgotten.update(spellings)
        else:
            raise invalid(
                f"The hidden column {name} is no longer there.",
                f"Add --unhide {name} to forget it and, if it was renamed, --hide with its new name.",
            )
    if role:
        kept += await _withheld_on_purpose(session, role, old.schemas, None if old.hidden is None else kept)
    shown = [await _named(session, name, path) for name in unhide if name not in forgotten]
    added = [await _named(session, name, path) for name in hide]
    hidden = [column for column in dict.fromkeys(kept + added) if column not in shown or column in added]
    still_exposed = await exposures(session, hidden)
    for column in shown:
        if _is_among(column, still_exposed):
            raise invalid(
                f"{column.full_name} stays hidden, because it shows a hidden column.",
                f"Unhide that one too. {_listed(hidden)}",
            )
    return hidden


async def exposures(session: Session, columns: Collection[Column]) -> Exposures:
    rows = await session.rows(_EXPOSURES, [each.relation for each in columns], [each.name for each in columns])
    return {row["relation"]: row["names"] for row in rows}


async def readable_among(session: Session, role: str, exposed: Exposures) -> str | None:
    """The first relation in which the role can read one of them."""
    for relation, names in exposed.items():
        if name := await session.value(_STILL_READABLE, role, relation, names):
            return str(name)
    return None


async def check_withheld(session: Session, hidden: Sequence[Column]) -> None:
    role = await session.value("select session_user")
    if relation := await readable_among(session, role, await exposures(session, hidden)):
        raise Failure(
            Code.FORBIDDEN,
            f"The role {role} can read a hidden column through {relation}.",
            f"Revoke that, or use --unhide. {_listed(hidden)}",
        )


async def readable_copies(session: Session) -> list[str]:
    """The columns that the session's role can read, though it cannot read their source."""
    return await session.column(_READABLE_COPIES)


async def _withheld_on_purpose(
    session: Session, role: str, schemas: Sequence[str], listed: Sequence[Column] | None
) -> list[Column]:
    """Beyond the list, such as a hidden column that was renamed. With no list, it is all that the role withholds."""
    if listed is None:
        rows = await session.rows(_WITHHELD, role, None, None) + await session.rows(_WHOLLY_WITHHELD, role, schemas)
    else:
        rows = await session.rows(_WITHHELD, role, [each.relation for each in listed], [each.name for each in listed])
    found: list[Column] = []
    implied = await exposures(session, listed or ())
    for column in (Column(**row) for row in rows):
        if not _is_among(column, implied):
            found.append(column)
            implied = await exposures(session, [*(listed or ()), *found])
    # A copy that came before its source would stay hidden after the source is unhidden.
    for column in list(found):
        if _is_among(column, await exposures(session, [other for other in found if other != column])):
            found.remove(column)
    return found


def _listed(hidden: Sequence[Column]) -> str:
    return f"The hidden columns are: {', '.join(each.full_name for each in hidden)}."


def _is_among(column: Column, exposed: Exposures) -> bool:
    return not {column.name, None}.isdisjoint(exposed.get(column.relation, ()))


async def _named(session: Session, name: str, path: Sequence[str]) -> Column:
    if "." not in name:
        raise invalid(f"{name!r} does not name a column.", "Write it as table.column or schema.table.column.")
    if not (column := await _find(session, name, path)):
        raise not_found("column", name, "Write it as SQL would, with its schema and any quotes.")
    return column


async def _find(session: Session, name: str, path: Sequence[str] = ()) -> Column | None:
    return next((Column(**row) for row in await session.rows(_FIND, name, path)), None)
