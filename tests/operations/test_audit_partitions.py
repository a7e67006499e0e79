from datetime import timedelta

import asyncpg
import pytest

from app.store import audit_partitions
from tests.support.tools import run

PARTITIONS = "select inhrelid::regclass::text from pg_inherits where inhparent = 'audit'::regclass order by 1"
RECORD = "insert into audit (time, request_id, method, outcome, duration_ms) values (now() + $1, '', '', '', 0)"


@pytest.fixture
def aged(own_deployment):
    """As if it had run for ten days with a short retention, and had then been stopped."""
    database = own_deployment.database
    database.execute(
        f"""alter database {database.name} set timezone = 'Pacific/Chatham';
            alter database {database.name} set datestyle = 'SQL, DMY';
            set timezone = 'UTC'; drop table audit_first;
            do $$ begin for age in 1..10 loop
                execute format('create table day_%s partition of audit for values from (%L) to (%L)',
                               age, current_date - age, current_date - age + 1);
            end loop; end $$;
            select pg_terminate_backend(pid) from pg_stat_activity
            where datname = current_database() and pid <> pg_backend_pid()"""
    )
    for age in (400, *range(11)):
        database.fetch(RECORD, -timedelta(days=age))
    return own_deployment


def test_retention_drops_whole_days_and_deletes_only_strays(aged):
    run(audit_partitions.maintain(aged.control, 3))
    names = [name for (name,) in aged.database.fetch(PARTITIONS)]
    assert [name for name in names if name.startswith("day")] == ["day_1", "day_2", "day_3"]
    assert aged.database.value("select count(*) from audit") == 4


def test_coming_days_get_partitions_and_no_retention_keeps_everything(aged):
    for _ in range(3):
        run(audit_partitions.maintain(aged.control, 0))
    assert aged.database.value("select count(*) from audit") == 12
    assert aged.database.value(f"{RECORD} returning tableoid::regclass::text", timedelta(days=20)).startswith("audit_2")


def test_a_backup_in_progress_only_postpones_retention(aged):
    backup = run(asyncpg.connect(aged.database.url))
    run(backup.execute("begin; lock table audit in access share mode"))
    run(audit_partitions.maintain(aged.control, 3))
    run(backup.close())
    assert ("day_10",) in aged.database.fetch(PARTITIONS)
    run(audit_partitions.maintain(aged.control, 3))
    assert ("day_10",) not in aged.database.fetch(PARTITIONS)
