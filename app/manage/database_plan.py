"""Whether a stored database differs from a wanted one. It tells without connecting."""

import re
from dataclasses import replace

from app.core.dsn import Dsn, parse_dsn
from app.core.model import Database
from app.manage.specs import DatabaseChange, DatabaseSpec
from app.postgres.driver.role_name import provisioned_name


def database_change(old: Database | None, spec: DatabaseSpec, *, prune: bool) -> tuple[DatabaseChange, list[str]]:
    """Only what differs, and that in words."""
    if not old:
        return DatabaseChange(**dict(spec)), _described(spec)
    change, details = DatabaseChange(), []
    if _is_other_url(old, spec):
        change.url = spec.url
        details.append("new url")
    write_url = "" if spec.write_url is None and prune else spec.write_url
    if isinstance(write_url, str) and (write_url and _parsed(write_url).url) != (old.write_url or ""):
        change.write_url = write_url
        details.append("new write_url" if write_url else "no write_url")
    elif write_url and not old.write_url:
        change.write_url = write_url  # A secret that is missing, with none stored to keep.
    for key, stored in (("schemas", old.schemas), ("allowed_functions", old.allowed_functions)):
        wanted = getattr(spec, key)
        if (wanted is not None or prune) and set(wanted or ()) != set(stored):
            setattr(change, key, wanted or [])
            details.append(f"{key} [{', '.join(sorted(stored))}] -> [{', '.join(sorted(wanted or ()))}]")
    hidden = old.hidden or ()
    change.hide = [each for each in spec.hide if not _is_hidden(each, old)]
    change.unhide = [column for column in hidden if prune and not any(could_name(each, column) for each in spec.hide)]
    details += [f"{key} {', '.join(columns)}" for key in ("hide", "unhide") if (columns := getattr(change, key))]
    if spec.provision and (change.url or change.hide or change.unhide or change.schemas is not None):
        change.url, change.provision = spec.url, True
    return change, details


def as_tested(database: Database, change: DatabaseChange) -> Database:
    """Until its reader is made, packs are prepared as its admin."""
    url = _parsed(database.url).url if change.url else database.url
    write_url = _parsed(database.write_url).url if change.write_url and database.write_url else database.write_url
    return replace(database, url=url, write_url=write_url, allow_privileged=change.provision)


def _described(spec: DatabaseSpec) -> list[str]:
    dsn = _parsed(spec.url) if isinstance(spec.url, str) else None
    facts = [
        dsn and (f"provision a reader on {dsn.address.rpartition('@')[2]}" if spec.provision else dsn.address),
        spec.write_url and "with a write_url",
        spec.schemas and f"schemas {', '.join(spec.schemas)}",
        spec.hide and f"hide {', '.join(spec.hide)}",
        spec.allowed_functions and f"allow {', '.join(spec.allowed_functions)}",
    ]
    return [fact for fact in facts if isinstance(fact, str) and fact]


def _is_other_url(old: Database, spec: DatabaseSpec) -> bool:
    if not isinstance(spec.url, str):
        return False
    if not spec.provision:
        return _parsed(spec.url).url != old.url
    return not provisioned_name(old) or _without_login(_parsed(spec.url)) != _without_login(parse_dsn(old.url))


def _parsed(url: str) -> Dsn:
    return parse_dsn(url, verify_remote=True)


def _without_login(dsn: Dsn) -> Dsn:
    return replace(dsn, user="", password="", sslcert="", sslkey="")


def _is_hidden(given: str, database: Database) -> bool:
    is_known = given in database.hidden_as or len(_parts(given)) > 2
    return is_known and any(could_name(given, column) for column in database.hidden or ())


def could_name(given: str, column: str) -> bool:
    """Whether it fits the stored schema.table.column, as SQL reads names."""
    wanted = _parts(given)
    return len(wanted) > 1 and _parts(column)[-len(wanted) :] == wanted


def _parts(name: str) -> list[str]:
    return [quoted or plain.lower() for quoted, plain in re.findall(r'"((?:[^"]|"")+)"|([^."\s]+)', name)]
