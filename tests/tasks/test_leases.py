import asyncio
import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import asyncpg
import pytest

from app.core.feature import BUILT_IN_TOOLS
from tests.support.streams import Peer
from tests.support.tools import eventually
from tests.support.writable import commit
from tests.tasks.steps import claim, create, finish, run_out

WRITES = {
    "renew_lease": {"note": "late"},
    "add_artifact": {"name": "late", "content": "late"},
    "handoff_task": {"note": "late"},
    "complete_task": {"summary": "late"},
}


def test_the_tools_appear_only_where_tasks_are_on_and_stay_small(deployment, agent):
    without = deployment.tenant().caller()
    assert set(agent.tools()) == BUILT_IN_TOOLS - {"execute"}
    assert len(set(agent.tools()) - set(without.tools())) == 9
    sizes = [len(json.dumps(each.rpc("tools/list")["result"], separators=(",", ":"))) for each in (agent, without)]
    assert sizes[0] - sizes[1] <= 5000


def test_agents_that_share_a_token_exclude_each_other(agent, replica):
    callers = [agent, agent.via(replica)] * 5
    with ThreadPoolExecutor(10) as pool:
        [task_id] = set(pool.map(lambda caller: create(caller, key="issue 7"), callers))
        results = list(pool.map(lambda caller: caller.attempt("claim_task", task_id=task_id), callers))
    losers = [each for each in results if "lease" not in each]
    assert [(each["error"], each["holder"]) for each in losers] == [("lease_held", "agent")] * 9
    assert all(2600 < each["retry_after_seconds"] <= 2700 for each in losers)


@pytest.mark.parametrize("ending", ["expiry", "reclaim", "handoff", "cancel"])
def test_an_ended_lease_changes_nothing(tenant, agent, person, ending):
    held = claim(agent, task_id := create(agent))
    if ending == "handoff":
        agent.call("handoff_task", **held, note="Yours")
    elif ending == "cancel":
        commit(person, "review_task", task_id=task_id, verdict="cancel")
    else:
        run_out(tenant, task_id)
    if ending == "reclaim":
        claim(agent, task_id)
    assert {agent.fail(tool, **held, **arguments)["error"] for tool, arguments in WRITES.items()} == {"lease_lost"}
    assert '"late"' not in json.dumps(agent.call("get_task", task_id=task_id))


def test_claims_go_by_priority_age_dependencies_and_assignee(agent, person):
    old, young = create(agent), create(agent)
    urgent, theirs = create(agent, priority=5), create(agent, priority=9, assignee="Person@example.com")
    later = create(agent, priority=9, depends_on=[old, urgent])
    mine = create(agent, priority=1, assignee="agent")
    assert agent.fail("claim_task", task_id=later)["error"] == "blocked"
    assert agent.fail("claim_task", task_id=theirs)["error"] == "forbidden"
    assert [task["task_id"] for task in agent.call("list_tasks", assignee="Agent", holder="")["tasks"]] == [mine]
    order = []
    while "lease" in (held := agent.attempt("claim_task")):
        order.append(held["task_id"])
        agent.call("complete_task", task_id=held["task_id"], lease=held["lease"], summary="Done")
    assert order == [urgent, mine, old, later, young]
    assert claim(person)["task_id"] == theirs


def test_a_task_that_keeps_expiring_is_parked_with_its_notes(tenant, agent, person):
    task_id = create(agent)
    for attempt in range(3):
        held = claim(agent)
        agent.call("renew_lease", **held, note=f"try {attempt}")
        agent.call("add_artifact", **held, name="log", content="é")
        run_out(tenant, task_id)
    task = agent.call("get_task", task_id=task_id)
    assert task["status"] == "parked"
    assert [each["note"] for each in task["thread"] if each["event"] == "noted"] == ["try 0", "try 1", "try 2"]
    assert [(each["content"], each["sha256"]) for each in task["artifacts"]] == [
        ("é", hashlib.sha256("é".encode()).hexdigest())
    ]
    assert agent.fail("claim_task")["error"] == "not_found"
    assert agent.fail("review_task", task_id=task_id, verdict="reopen")["error"] == "forbidden"
    person.call("review_task", task_id=task_id, verdict="reopen")
    assert claim(agent)["task_id"] == task_id


def test_review(tenant, agent, person):
    finish(agent, task_id := create(agent))
    assert tenant.caller("agent").fail("review_task", task_id=task_id, verdict="accept")["error"] == "forbidden"
    assert person.call("review_task", task_id=task_id, verdict="cancel")["committed"] is False
    assert (
        person.fail("review_task", task_id=task_id, verdict="cancel", confirm=True)["error"] == "confirmation_invalid"
    )
    assert person.call("review_task", task_id=task_id, verdict="accept")["status"] == "accepted"


def test_large_tasks_and_lists_are_paged(tenant, agent):
    tenant.set(limits={"max_result_bytes": 2000})
    ids = [create(agent, "t" * 300) for _ in range(12)]
    held = claim(agent, ids[0])
    for number in range(10):
        agent.call("renew_lease", **held, note=str(number) * 400)
    agent.call("add_artifact", **held, name="big", content="x" * 60_000)
    assert agent.fail("add_artifact", **held, name="bigger", content="x" * 70_000)["error"] == "too_large"
    assert agent.fail("add_artifact", **held, name="x", url="javascript://alert(1)")["error"] == "invalid_arguments"

    def pages(tool, **arguments):
        page = {"cursor": None}
        while "cursor" in page:
            page = agent.call(tool, **arguments, cursor=page["cursor"])
            assert len(json.dumps(page, separators=(",", ":"))) <= 2000
            yield page

    assert [task["task_id"] for page in pages("list_tasks") for task in page["tasks"]] == ids[::-1]
    assert sum(len(page["thread"]) for page in pages("get_task", task_id=ids[0])) == 13
    [whole] = tenant.deployment.listing("task", "show", ids[0], "--token", agent.token)
    assert [each["note"][0] for each in whole["thread"] if each["event"] == "noted"] == list("0123456789")
    assert len(agent.call("get_task", task_id=ids[0], artifact=1)["content"]) == 60_000


def test_another_tenant_finds_nothing(deployment, tenant, agent):
    held = claim(agent, task_id := create(agent, key="same"))
    other = deployment.tenant()
    other.set(tasks=True)
    stranger = other.caller("agent")
    assert stranger.call("list_tasks") == {"tasks": []}
    attempts = [stranger.fail(tool, **held, **arguments) for tool, arguments in WRITES.items()]
    attempts += [stranger.fail(tool, task_id=task_id) for tool in ("get_task", "claim_task")]
    attempts += [stranger.fail("review_task", task_id=task_id, verdict="cancel")]
    attempts += [stranger.fail("create_task", title="t", depends_on=[task_id])]
    assert {each["error"] for each in attempts} == {"not_found"}
    assert "error" in stranger.rpc("resources/read", uri=f"task://{task_id}")
    assert create(stranger, key="same") != task_id
    assert held["lease"] not in str(other.audit("arguments"))


async def test_a_stuck_queue_does_not_hold_up_another_tenant(deployment, agent):
    task_id, other = create(agent), deployment.tenant()
    other.set(tasks=True)
    blocker = await asyncpg.connect(deployment.database.url)
    await blocker.execute(f"begin; select from task where id = '{task_id}' for update")
    with ThreadPoolExecutor(12) as pool:
        stuck = [pool.submit(agent.attempt, "claim_task", task_id=task_id) for _ in range(12)]
        waiting = "select count(*) from pg_locks where not granted"
        await asyncio.to_thread(eventually, lambda: deployment.database.value(waiting) >= 3)
        assert finish(other.caller(), create(other.caller()))
        assert not any(each.done() for each in stuck)
        await blocker.close()


def test_a_subscriber_hears_of_a_change(agent, replica, era):
    unwatched, task_id = create(agent), create(agent)
    uri = f"task://{task_id}"
    with Peer(agent, era).listen(uri, via=replica) as heard:
        claim(agent, unwatched)
        claim(agent, task_id)
        notice = next(each for each in heard if each["method"] == "notifications/resources/updated")
    assert notice["params"]["uri"] == uri
    assert json.loads(agent.rpc("resources/read", uri=uri)["result"]["contents"][0]["text"])["holder"] == "agent"


def test_a_person_can_do_it_all_from_the_command_line(deployment, tenant, agent, person, tmp_path):
    def task(*arguments, **variables):
        return deployment.cli("task", *arguments, MCP_TOKEN=person.token, **variables).stdout.strip()

    task_id = task("create", "Write \x1b[31mit")
    lease = json.loads(task("claim"))["lease"]
    (tmp_path / "notes").write_bytes(b"a\r\nb")
    assert (
        task("attach", task_id, "notes", "--file", tmp_path / "notes", MCP_LEASE=lease)
        == hashlib.sha256(b"a\r\nb").hexdigest()
    )
    task("handoff", task_id, "--lease", lease, "--note", "Half done", "--to", "agent")
    finish(agent)
    task("review", task_id, "accept")
    shown = task("show", task_id)
    assert "Half done" in shown
    assert "\x1b" not in shown
    assert json.loads(deployment.cli("task", "list", tenant.name, "--json").stdout)["status"] == "accepted"
    assert ("handoff_task",) in tenant.audit("method")


def test_an_unknown_assignee_gets_a_hint_that_a_caller_can_follow(agent):
    failure = agent.fail("create_task", title="t", assignee="ghost")
    assert failure["error"] == "not_found"
    assert "whoami" in failure["hint"]
