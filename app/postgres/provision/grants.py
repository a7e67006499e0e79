"""What the reader is granted, and the proof that it then reads that and nothing else."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from app.core.codec import Json
from app.core.errors import Code, Failure
from app.core.model import Database
from app.core.text import some
from app.postgres.catalog.loader import IN_SCHEMAS, USER_RELATION, USER_SCHEMA
from app.postgres.driver.search_path import EXTENSION_SCHEMAS, quote_name
from app.postgres.provision.hiding import Exposures, readable_among
from app.postgres.provision.inspection import reaches_beyond
from app.postgres.provision.session import Session

_IN_SCOPE = f"{USER_SCHEMA} and {IN_SCHEMAS}"
_NO_FUTURE_GRANTS = (
    "New tables and views are not readable until you provision again: a new view or partition could show a "
    "hidden column."
)
_NOT_UTF8 = "\ufffd"

_SCHEMAS = f"""
select quote_ident(nspname) from pg_namespace n
where ({_IN_SCOPE} or nspname in ({EXTENSION_SCHEMAS})) and has_schema_privilege(oid, 'usage with grant option')
"""

# A partition has statistics of its own, to which its parent's policies do not apply.
_RELATIONS = f"""
with recursive under_policies(oid) as (
    select inhrelid from pg_inherits join pg_class on oid = inhparent where relrowsecurity
    union
    select inhrelid from under_policies join pg_inherits on inhparent = oid)
select c.oid, c.oid::regclass::text as name, quote_ident(nspname) as schema,
       {IN_SCHEMAS} as is_in_scope, not c.relrowsecurity and c.oid in (table under_policies) as skips_policies,
       nspname = any($3::name[]) as is_on_path,
       has_schema_privilege(n.oid, 'usage') and has_table_privilege(c.oid, 'select with grant option') as can_grant,
       has_schema_privilege($2::name, n.oid, 'usage') as is_reachable,
       has_any_column_privilege($2::name, c.oid, 'select') as is_granted,
       has_table_privilege($2::name, c.oid, 'select') as is_granted_whole,
       array(select attname from pg_attribute where attrelid = c.oid and attnum > 0 and not attisdropped) as columns,
       array(select distinct grantor::regrole::text
             from (select c.relacl union all select attacl from pg_attribute where attrelid = c.oid) granted(acl),
                  aclexplode(acl)
             where grantee = $2::text::regrole and grantor <> c.relowner and pg_has_role(grantor, 'member')
       ) as other_grantors,
       array(select json_build_object('name', quote_ident(rolname), 'is_superuser', rolsuper,
                                      'can_join', pg_has_role(oid, 'member with admin option'))
             from pg_roles where oid in (
                 case when not has_table_privilege(c.oid, 'select with grant option') then c.relowner end,
                 case when has_schema_privilege(n.oid, 'usage with grant option')
                        or has_schema_privilege('public', n.oid, 'usage') then null
                      when n.nspowner <> 'pg_database_owner'::regrole then n.nspowner
                      else (select datdba from pg_database where datname = current_catalog) end)
       ) as owners_in_the_way
from pg_class c join pg_namespace n on n.oid = c.relnamespace
where {USER_RELATION}
order by 2
"""

# SELECT shows how far a sequence has got, and does not allow nextval.
_SEQUENCES = f"""
select c.oid::regclass::text as name, {IN_SCHEMAS} as is_in_scope,
       has_table_privilege($2::name, c.oid, 'select') as is_granted
from pg_class c join pg_namespace n on n.oid = c.relnamespace
where c.relkind = 'S' and {USER_SCHEMA} and has_schema_privilege(n.oid, 'usage')
  and has_table_privilege(c.oid, 'select with grant option')
"""

_OWNERS = f"""
select quote_ident(rolname) as name, pg_has_role(r.oid, 'usage') as can_grant from pg_roles r
where rolname !~ '^pg_' and (rolname = current_user or r.oid in (
    select c.relowner from pg_class c join pg_namespace n on n.oid = c.relnamespace where {_IN_SCOPE}
    union select nspowner from pg_namespace n where {_IN_SCOPE}
    union select (aclexplode(nspacl)).grantee from pg_namespace n
          where {_IN_SCOPE} and has_schema_privilege(r.oid, n.oid, 'create')
            -- On 14 everyone may create in public, and a provisioned reader never does.
            and rolname !~ '^gatepost_[a-z0-9_]+_[0-9a-f]{{8}}$'
    union select datdba from pg_database where datname = current_database()))
"""

_ADMIN = "select quote_ident(rolname) as name, rolinherit as inherits from pg_roles where rolname = current_user"
_REVOKE_FUTURE = """
select distinct format('alter default privileges for role %s %s revoke all on %s from %I', defaclrole::regrole,
    'in schema ' || nullif(defaclnamespace, 0)::regnamespace,
    case defaclobjtype when 'r' then 'tables' when 'S' then 'sequences' else 'schemas' end, $1::name) as statement,
    pg_has_role(defaclrole, 'usage') as is_allowed
from pg_default_acl left join pg_namespace n on n.oid = defaclnamespace, aclexplode(defaclacl)
where grantee = (select oid from pg_roles where rolname = $1) and defaclobjtype in ('r', 'S', 'n')
  and (nspname = any($2::name[])) is not true
"""
_REVOKE_SCHEMAS = f"""
select format('revoke usage on schema %I from %I', nspname, $2::name) from pg_namespace n, aclexplode(nspacl)
where grantee = (select oid from pg_roles where rolname = $2) and {USER_SCHEMA} and not {IN_SCHEMAS}
"""


@dataclass
class Grants:
    admin: Session
    role: str
    schemas: tuple[str, ...]
    path: list[str]
    hidden: Exposures
    facts: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    async def apply(self, old: Database | None) -> None:
        """`old` is what this same role was provisioned for. Grants that do not conflict stay as they are."""
        before = await self._relations()
        await self._run([statement for each in before for statement in self._changes_to(each)])
        if old:
            await self._take_back(old)
        database = quote_name(await self.admin.value("select current_database()"))
        schemas = await self.admin.column(_SCHEMAS, self.schemas)
        await self._run(
            [
                f"grant connect on database {database} to {self.role}",
                *(f"grant usage on schema {name} to {self.role}" for name in schemas),
            ]
        )
        if self.hidden:
            self.warnings.append(_NO_FUTURE_GRANTS)
        else:
            await self._grant_sequences_and_future()

        after = await self._relations()
        await self._check_nothing_more(after)
        await self._check_nothing_less([each for each in after if self._shown_columns(each) is not None])
        was_granted = {each["oid"] for each in before if each["is_granted"]}
        if old and (new := [each["name"] for each in after if each["is_granted"] and each["oid"] not in was_granted]):
            self.facts.append(f"Newly readable: {some(new)}.")

    def _shown_columns(self, relation: Json) -> list[str] | None:
        """None for a relation that the reader is not meant to read."""
        hidden = self.hidden.get(relation["oid"], [])
        shown = [name for name in relation["columns"] if name not in hidden and _NOT_UTF8 not in name]
        is_left_out = not relation["is_in_scope"] or relation["skips_policies"] or _NOT_UTF8 in relation["name"]
        return None if is_left_out or None in hidden or (hidden and not shown) else shown

    def _changes_to(self, relation: Json) -> list[str]:
        name, hidden, shown = relation["name"], self.hidden.get(relation["oid"]), self._shown_columns(relation)
        if hidden and None in hidden and relation["is_in_scope"]:
            self.warnings.append(f"The view {name} is left out: it uses a hidden column.")
        if not relation["can_grant"]:
            return []
        must_narrow = relation["is_granted"] and (hidden or relation["skips_policies"] or not relation["is_in_scope"])
        revoke = f"revoke select on {name} from {self.role}"
        changes = [revoke] if must_narrow else []
        for grantor in relation["other_grantors"] if must_narrow else ():  # Each can take back only its own grant.
            changes += [f"set local role {grantor}", revoke, "reset role"]
        if shown is not None and (hidden or not relation["is_granted_whole"]):
            columns = f"({', '.join(map(quote_name, shown))})" if hidden else ""
            changes.append(f"grant select {columns} on {name} to {self.role}")
        return changes

    async def _take_back(self, old: Database) -> None:
        starts_hiding = bool(self.hidden and not old.hidden)
        if not starts_hiding and (not self.schemas or self.schemas == old.schemas):
            return
        sequences = await self.admin.rows(_SEQUENCES, self.schemas, self.role)
        # A sequence may hold a hidden column's latest value.
        unwanted = [
            each["name"] for each in sequences if each["is_granted"] and (self.hidden or not each["is_in_scope"])
        ]
        future = await self.admin.rows(_REVOKE_FUTURE, self.role, () if self.hidden else self.schemas)
        if not_allowed := [each["statement"] for each in future if not each["is_allowed"]]:
            raise _needs("An earlier admin lets the reader see future tables", not_allowed)
        await self._run(
            [
                *(f"revoke select on sequence {name} from {self.role}" for name in unwanted),
                *(each["statement"] for each in future),
                *await self.admin.column(_REVOKE_SCHEMAS, self.schemas, self.role),
            ]
        )

    async def _grant_sequences_and_future(self) -> None:
        """Covers the tables that today's owners make later."""
        sequences = await self.admin.rows(_SEQUENCES, self.schemas, self.role)
        wanted = [each["name"] for each in sequences if each["is_in_scope"] and not each["is_granted"]]
        grants = [f"grant select on sequence {name} to {self.role}" for name in wanted]
        within = f"in schema {', '.join(map(quote_name, self.schemas))}" if self.schemas else ""
        privileges = ["select on tables", "select on sequences", *([] if self.schemas else ["usage on schemas"])]
        for owner in await self.admin.rows(_OWNERS, self.schemas):
            if owner["can_grant"]:
                defaults = f"alter default privileges for role {owner['name']} {within}"
                grants += [f"{defaults} grant {each} to {self.role}" for each in privileges]
            else:
                self.warnings.append(
                    f"Tables that {owner['name']} makes later will not be readable: the admin is not in that role."
                )
        await self._run(grants)

    async def _check_nothing_more(self, relations: list[Json]) -> None:
        if exposed := await readable_among(self.admin, self.role, self.hidden):
            raise Failure(
                Code.FORBIDDEN,
                f"A hidden column would still be readable through {exposed}, so nothing was changed.",
                f"Run REVOKE SELECT ON {exposed} FROM PUBLIC first, and revoke whatever else lets {self.role} read it.",
            )
        if beyond := [each["name"] for each in relations if _is_readable(each) and not each["is_in_scope"]]:
            raise reaches_beyond(self.role, self.schemas, beyond)

    async def _check_nothing_less(self, wanted: list[Json]) -> None:
        """A provider's own tables are only left out. The application's are a failure."""
        missing = [each for each in wanted if not _is_readable(each)]
        granted = [each for each in wanted if each["can_grant"] and _is_readable(each)]
        near = {each["oid"] for each in missing if self.schemas or each["is_on_path"]}

        def is_the_applications(relation: Json, owner: Json) -> bool:
            if owner["is_superuser"]:
                return relation["oid"] in near and len(near) >= len(granted)
            return bool(relation["oid"] in near or owner["can_join"])

        blocked = [each for each in missing if any(is_the_applications(each, by) for by in each["owners_in_the_way"])]
        if blocked := blocked if granted else wanted:
            [admin] = await self.admin.rows(_ADMIN)
            names = some(list(dict.fromkeys(each["name"] for each in blocked)))
            fixes = dict.fromkeys(fix for each in blocked for fix in self._fixes(each, **admin))
            raise _needs(f"{admin['name']} may not grant SELECT on {names}", list(fixes))
        if missing:
            names = some([each["name"] for each in missing])
            self.warnings.append(
                f"{names} {'is' if len(missing) == 1 else 'are'} left out: the admin may not grant SELECT."
            )

    def _fixes(self, relation: Json, name: str, inherits: bool) -> Iterator[str]:
        for owner in relation["owners_in_the_way"]:
            if owner["is_superuser"]:
                yield f"GRANT USAGE ON SCHEMA {relation['schema']} TO {name} WITH GRANT OPTION"
                yield f"GRANT SELECT ON ALL TABLES IN SCHEMA {relation['schema']} TO {name} WITH GRANT OPTION"
            elif self.admin.version >= 16:
                yield f"GRANT {owner['name']} TO {name} WITH INHERIT TRUE"
            else:
                yield f"GRANT {owner['name']} TO {name}"
                yield from [] if inherits else [f"ALTER ROLE {name} INHERIT"]

    async def _relations(self) -> list[Json]:
        return await self.admin.rows(_RELATIONS, self.schemas, self.role, self.path)

    async def _run(self, statements: list[str]) -> None:
        """A name that is not UTF-8 cannot be written in SQL, by the gateway or by a caller."""
        await self.admin.run(*(each for each in statements if _NOT_UTF8 not in each))


def _needs(problem: str, statements: list[str]) -> Failure:
    hint = "Run this as a role that may, and provision again:" + "".join(f"\n  {each};" for each in statements)
    return Failure(Code.FORBIDDEN, f"{problem}, so nothing was changed.", hint)


def _is_readable(relation: Json) -> bool:
    return bool(relation["is_reachable"] and relation["is_granted"])
