from types import SimpleNamespace

import pytest

from app.store import operator_links, tokens
from tests.support.tools import run
from tests.support.web import Visitor
from tests.support.writable import writable_tenant

MARKUP = "<img src=x onerror=alert(1)>"


def busy_tenant(deployment):
    """One with a member of each role, a task and a write that waits. All of its text holds markup and its name."""
    tenant = writable_tenant(
        deployment, "create table things (id int primary key, name text); insert into things values (1)"
    )
    tenant.set(tasks=True, writes="approve")
    mark = f"{MARKUP}{tenant.name}"
    tenant.database.execute(f"comment on table things is '{mark}'")
    callers = {
        role: tenant.caller(f"{role}.{tenant.name}@example.com", role, label=mark)
        for role in ("reader", "writer", "admin")
    }
    writer = callers["writer"]
    return SimpleNamespace(
        tenant=tenant,
        callers=callers,
        task_id=writer.call("create_task", title=mark, description=mark)["task_id"],
        approval_id=writer.fail("execute", statement=f"update things set name = '{mark}'")["approval_id"],
        token_id=next(
            each["id"] for each in run(tokens.listing(tenant.control, tenant.id)) if "writer" in each["actor"]
        ),
    )


@pytest.fixture
def team(deployment):
    return busy_tenant(deployment)


@pytest.fixture
def operator(deployment, gateway):
    visitor = Visitor(gateway)
    code = run(operator_links.create(deployment.control, "")).partition("=")[2]
    assert visitor.post("/signin/operator", code=code).status_code == 303
    assert Visitor(gateway).post("/signin/operator", code=code).status_code == 403
    return visitor
