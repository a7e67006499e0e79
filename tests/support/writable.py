"""A tenant whose database has a write role."""

from app.core.model import Database

_WRITER = """
grant usage, create on schema public to {role};
grant select, insert, update, delete, truncate on all tables in schema public to {role};
grant usage on all sequences in schema public to {role}
"""


def writable_tenant(deployment, script, *, through=lambda login: login, **limits):
    """`through` can put a proxy in front of the write role's login."""
    tenant = deployment.tenant(**limits)
    tenant.database = deployment.cluster.database(script)
    tenant.writer_login = tenant.database.new_role(_WRITER)
    tenant.add_database(Database("main", tenant.database.url, through(tenant.writer_login).url), provision=True)
    return tenant


def commit(caller, tool="execute", /, **arguments):
    return caller.call(tool, **arguments, confirm=caller.call(tool, **arguments)["confirm"])
