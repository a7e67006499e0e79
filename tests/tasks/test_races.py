"""Calls that overlap. Most tests hold one call's transaction open while another runs."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import asyncpg
import pytest

from tests.support.tools import eventually, run
from tests.tasks.steps import claim, create, finish

WAITING = "select count(*) from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'"


@pytest.fixture(scope="module")
def pausable(deployment):
    """A thread entry waits for as long as somebody holds the advisory lock on its tenant and actor."""
    deployment.database.execute(
        """create function pause() returns trigger language plpgsql as $$ begin
               perform pg_advisory_xact_lock_shared(hashtext(new.tenant_id || new.actor)); return null; end $$;
           create constraint trigger pause after insert on task_event initially deferred
               for each row execute function pause()"""
    )
    yield deployment.database
    deployment.database.execute("drop function pause cascade")


@pytest.fixture
def about_to_commit(pausable, tenant):
    """Starts one of the agent's calls, and lets it commit only when the block ends."""

    @contextmanager
    def paused(call, *arguments, **options):
        holder = run(asyncpg.connect(pausable.url))
        run(holder.execute("select pg_advisory_lock(hashtext($1))", f"{tenant.id}agent"))
        with ThreadPoolExecutor(2) as pool:
            try:
                first = pool.submit(call, *arguments, **options)
                eventually(lambda: pausable.value(WAITING))
                yield pool
            finally:
                run(holder.close())
            first.result()

    return paused


def test_a_task_can_be_claimed_while_another_is_filed_behind_it(about_to_commit, agent, person):
    task_id = create(person)
    with about_to_commit(create, agent, depends_on=[task_id]):
        assert claim(person)["task_id"] == task_id


def test_claiming_an_assigned_task_hides_no_other(about_to_commit, agent, person):
    anyones = create(person)
    create(person, assignee="agent", priority=1)
    with about_to_commit(claim, agent):
        assert claim(person)["task_id"] == anyones


def test_a_completion_releases_a_task_that_was_being_filed(about_to_commit, pausable, agent, person):
    held = claim(person, create(person))
    with about_to_commit(create, agent, "Second", depends_on=[held["task_id"]]) as pool:
        completion = pool.submit(person.call, "complete_task", **held, summary="Done")
        eventually(lambda: pausable.value(WAITING) == 2)
    completion.result()
    assert person.call("claim_task")["title"] == "Second"


@pytest.mark.parametrize(("change", "waiting_on"), [("complete", None), ("reopen", 1)])
def test_a_new_task_counts_a_dependency_as_it_ends_up(about_to_commit, pausable, agent, person, change, waiting_on):
    task_id = create(person)
    if change == "complete":
        tool, arguments = "complete_task", claim(agent) | {"summary": "Done"}
    else:
        finish(person)
        tool, arguments = "review_task", {"task_id": task_id, "verdict": "reopen"}
    with about_to_commit(agent.call, tool, **arguments) as pool:
        dependent = pool.submit(create, person, depends_on=[task_id])
        eventually(lambda: pausable.value(WAITING) == 2)
    assert person.call("get_task", task_id=dependent.result()).get("waiting_on") == waiting_on


def test_dependencies_stay_counted_in_a_scramble(tenant, person, replica):
    ids = [create(person) for _ in range(3)]

    def scramble(seed):
        dice, caller = random.Random(seed), person.via(replica) if seed % 2 else person
        for _ in range(12):
            ids.append(create(caller, depends_on=dice.sample(ids[:8], 2)))
            if "lease" in (held := caller.attempt("claim_task")):
                caller.call("complete_task", task_id=held["task_id"], lease=held["lease"], summary="Done")
            reopened = caller.attempt("review_task", task_id=dice.choice(ids[:8]), verdict="reopen")
            assert reopened.get("error") in {None, "blocked"}

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(scramble, range(6)))
    miscounted = """select id from task t where tenant_id = $1 and waiting_on <> (
                        select count(*) from task_dependency d join task needed on needed.id = d.depends_on
                        where d.task_id = t.id and needed.status not in ('done', 'accepted'))"""
    assert tenant.deployment.database.fetch(miscounted, tenant.id) == []
