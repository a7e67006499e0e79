"""The tenant of one developer, made from DATABASE_URL."""

import getpass
from uuid import uuid4

from app.core.dsn import parse_dsn
from app.core.errors import invalid
from app.core.model import Database, Limits, Tenant
from app.core.settings import LocalSettings


def local_tenant(settings: LocalSettings) -> Tenant:
    if not settings.database_url:
        raise invalid("DATABASE_URL is not set.", "Set it to postgresql://USER:PASSWORD@HOST:5432/DATABASE.")
    url = parse_dsn(settings.database_url, default_user=getpass.getuser()).url
    database = Database("main", url, url if settings.dangerously_allow_write_ops else None, allow_privileged=True)
    return Tenant(uuid4(), "local", Limits(actor_rate=0, tenant_rate=0), (database,))
