"""Registering a tenant's database: test it, then store it."""

from collections.abc import Sequence
from dataclasses import replace

from app.core.dsn import parse_dsn
from app.core.errors import Code, Failure, invalid
from app.core.model import Database, Tenant
from app.core.text import some
from app.postgres.driver.search_path import chosen_schemas
from app.postgres.provision import hiding
from app.postgres.provision.inspection import Report, inspect, writer_warnings
from app.postgres.provision.reader import hidden_in, provisioned, try_provisioning
from app.postgres.provision.session import Session, are_copies
from app.store import databases
from app.store.control import Control
from app.store.databases import Neighbour


async def save(
    control: Control,
    tenant: Tenant,
    database: Database,
    *,
    provision: bool = False,
    hide: Sequence[str] = (),
    unhide: Sequence[str] = (),
) -> list[Report]:
    old = next((each for each in tenant.databases if each.name == database.name), None)
    database = _normalized(database, old)
    if provision:
        label = f"{tenant.name}_{database.name}"
        if database.write_url:
            # Grants to a reader that is in use cannot be taken back, so whatever else could fail is tried first.
            await _refuse_shared_logins(control, tenant, [database.write_url], [await inspect(database, writes=True)])
        async with provisioned(database, label, old=old, hide=hide, unhide=unhide) as (database, facts, warnings):
            reports = await _test_and_store(control, tenant, database)
        reports[0].facts.extend(facts)
        reports[0].warnings.extend(warnings)
    else:
        reports = await _test_and_store(control, tenant, await _with_own_role(database, old, hide, unhide))
    return reports


async def try_out(
    control: Control, tenant: Tenant, database: Database, *, provision: bool, hide: Sequence[str], unhide: Sequence[str]
) -> list[str]:
    """Fails as `save` would, as far as that can be told with nothing changed. Returns the logins that it was given."""
    old = next((each for each in tenant.databases if each.name == database.name), None)
    database = _normalized(database, old)
    if not provision:
        urls, reports = _urls(database), await check(await _with_own_role(database, old, hide, unhide))
    else:
        await try_provisioning(database, old=old, hide=hide, unhide=unhide)
        urls = _urls(database)[1:]
        reports = [await inspect(database, writes=True) for _ in urls]
    await _refuse_shared_logins(control, tenant, urls, reports)
    return [report.login for report in reports]


async def check(database: Database) -> list[Report]:
    """The reader's report, and then the writer's if there is one."""
    reader = await inspect(database)
    if not database.write_url:
        return [reader]
    writer = await inspect(database, writes=True)
    writer.warnings.extend(writer_warnings(reader, writer))
    return [reader, writer]


def _normalized(database: Database, old: Database | None) -> Database:
    return replace(
        database,
        url=parse_dsn(database.url, verify_remote=True).url,
        write_url=database.write_url and parse_dsn(database.write_url, verify_remote=True).url,
        hidden=old.hidden if old else (),
    )


async def _with_own_role(
    database: Database, old: Database | None, hide: Sequence[str], unhide: Sequence[str]
) -> Database:
    """A role that the operator brings has to withhold what was hidden until now."""
    is_new_role = old is not None and database.url != old.url
    if hide or (unhide and not is_new_role):
        hint = "Provision it, or change your own role's grants."
        raise invalid("Columns are hidden and unhidden only by provisioning.", hint).about("needs provisioning")
    if not (old and is_new_role) or old.hidden == ():
        return database
    async with await Session.open(parse_dsn(database.url)) as session:
        hidden = await hidden_in(session, old, (), unhide, chosen_schemas(database, session.dsn))
        await hiding.check_withheld(session, hidden)
    return replace(database, hidden=tuple(column.full_name for column in hidden))


async def _test_and_store(control: Control, tenant: Tenant, database: Database) -> list[Report]:
    reports = await check(database)
    logins = [report.login for report in reports]
    on_copies = await _refuse_shared_logins(control, tenant, _urls(database), reports)
    neighbours = await databases.neighbours(control, tenant.id, logins[:1])
    if sharers := [_label(each) for each in neighbours if await _shares_tables(database, each.database)]:
        reports[0].warnings.append(
            f"The same schemas of this database also serve {some(sharers)}. "
            "Unless tenants are meant to share these tables, confine each to its own schemas."
        )
    await databases.save(control, tenant.id, database, logins, on_copies=on_copies)
    return reports


async def _refuse_shared_logins(
    control: Control, tenant: Tenant, urls: Sequence[str], reports: Sequence[Report]
) -> list[str]:
    """Returns the databases whose logins look the same as these, and are on a copy of the server."""
    ours = {report.login: parse_dsn(url) for report, url in zip(reports, urls, strict=True)}
    if len(ours) < len(reports):
        raise invalid("The write URL uses the same role as the read URL.", "Give writes a separate role.")
    async with await Session.open(control.dsn) as session:
        own_login = await session.login()
    if own_login in ours and not await are_copies(ours[own_login], control.dsn):
        raise Failure(
            Code.FORBIDDEN, "That is the control database's own login.", "Use another role, or provision one."
        )
    on_copies = []
    for other in await databases.neighbours(control, tenant.id, list(ours)):
        for login, url in zip(other.logins, _urls(other.database), strict=True):
            if login in ours:
                if not await are_copies(ours[login], parse_dsn(url)):
                    raise databases.shared_login(other.tenant)
                on_copies.append(_label(other))
    return on_copies


async def _shares_tables(database: Database, other: Database) -> bool:
    ours, theirs = parse_dsn(database.url), parse_dsn(other.url)
    overlaps = not (database.schemas and other.schemas and set(database.schemas).isdisjoint(other.schemas))
    if ours.dbname != theirs.dbname or not overlaps:
        return False
    return (ours.host, ours.port) == (theirs.host, theirs.port) or not await are_copies(ours, theirs)


def _urls(database: Database) -> list[str]:
    return [url for url in (database.url, database.write_url) if url]


def _label(neighbour: Neighbour) -> str:
    return f"{neighbour.tenant}/{neighbour.database.name}"
