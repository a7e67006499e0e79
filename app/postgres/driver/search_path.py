"""Search paths that the operator chose, to which the extensions' schemas are added."""

import re

from app.core.dsn import Dsn
from app.core.model import Database

EXTENSION_SCHEMAS = """
select nspname from pg_namespace where oid in (select extnamespace from pg_extension) and nspname !~ '^pg_'
order by array_position(current_schemas(false), nspname), nspname
"""
_NAME = re.compile(r'"((?:[^"]|"")+)"|([^,\s][^,]*)')


def chosen_schemas(database: Database, dsn: Dsn) -> list[str]:
    """Empty where the role's own path applies."""
    return list(database.schemas) or split_path(dsn.schema)


def split_path(path: str) -> list[str]:
    return [quoted.replace('""', '"') or bare.strip() for quoted, bare in _NAME.findall(path)]


def quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
