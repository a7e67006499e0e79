from datetime import timedelta
from itertools import product

import pytest

from app.store import audit
from tests.support.tools import run


@pytest.fixture
def log(deployment, monkeypatch):
    """Two tenants' records, interleaved, with the same actors and with many at the same instant."""
    monkeypatch.setattr(audit, "PAGE", 7)
    ours, theirs = deployment.tenant(), deployment.tenant()
    deployment.database.execute(
        f"""insert into audit (time, request_id, method, outcome, tenant_id, tenant, actor, tool, duration_ms)
            select now() - n / 4 * interval '1 minute', n, 'tools/call', (array['ok', 'busy', 'timeout'])[1 + n % 3],
                   t.id, t.name, 'actor' || n % 2, 'tool' || n % 4, 1
            from generate_series(1, 60) n, tenant t where t.id in ('{ours.id}', '{theirs.id}') order by n"""
    )
    columns = "time, id, actor, tool, outcome"
    return ours, deployment.database.fetch(f"select {columns} from audit where tenant_id = $1 order by 1, 2", ours.id)


def test_every_filter_finds_each_match_once_and_stops_only_at_its_own_tenants_records(log):
    tenant, records = log

    async def check(actor, tool, outcome, since):
        only = audit.Filter(tenant.name, tenant.id, actor, tool, outcome, since=since)
        expected = [
            record_id
            for time, record_id, *values in records
            if all(wanted in {None, value} for wanted, value in zip((actor, tool, outcome), values, strict=True))
            and time >= (since or time)
        ]
        assert [each["id"] async for found in audit.oldest_first(tenant.control, only) for each in found] == expected
        whole = await audit.newest(tenant.control, only, 100)
        assert ([each["id"] for each in whole.records], whole.rest) == (expected[::-1], None)
        paged, before = [], None
        while True:
            found, before = await audit.newest(tenant.control, only, 3, before, timeout=0)
            paged += [each["id"] for each in found]
            if not before:
                break
            assert before in {(time, record_id) for time, record_id, *_ in records}
        assert paged == expected[::-1]

    recent = records[-1][0] - timedelta(minutes=6)
    for filters in product([None, "actor1", "none"], [None, "tool1", "tool2"], [None, "ok", "busy"], [None, recent]):
        run(check(*filters))


def test_a_search_that_runs_out_of_patience_says_where_to_go_on(log):
    tenant, _ = log
    found = run(audit.newest(tenant.control, audit.Filter(tenant.name, tenant.id, "actor1", "tool2"), 50, timeout=0))
    assert not found.records
    assert found.rest
