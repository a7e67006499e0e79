"""The real queue beside a model of it, under any order of events."""

from dataclasses import dataclass

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, initialize, invariant, multiple, rule
from hypothesis.stateful import run_state_machine_as_test as explore

from app.core.errors import Failure
from app.features.tasks import receipts
from app.features.tasks.actions import perform
from app.features.tasks.board import Board
from app.identity.authenticator import authenticate_once
from app.store import signing_keys
from tests.support.tools import run

ACTORS = st.sampled_from("ab")


@dataclass(eq=False)
class Task:
    id: str
    priority: int
    needs: list
    assignee: str | None
    status: str = "open"
    lease: str | None = None
    expiries: int = 0
    completed_by: str | None = None

    def is_ready_for(self, actor):
        is_unblocked = all(each.status in {"done", "accepted"} for each in self.needs)
        return self.status == "open" and is_unblocked and self.assignee in {None, actor}


def test_the_queue_agrees_with_its_model(deployment):
    control, board = deployment.control, Board(deployment.control)

    class Queue(RuleBasedStateMachine):
        tasks, leases = Bundle("tasks"), Bundle("leases")

        def __init__(self):
            super().__init__()
            self.tenant, self.model, self.receipts = deployment.tenant(), [], {}
            self.tenant.set(tasks=True)
            self.callers = {actor: run(authenticate_once(control, self.tenant.token(actor))) for actor in "ab"}

        def attempt(self, actor, action, **arguments):
            try:
                return run(perform(board, self.callers[actor], action, **arguments))
            except Failure as failure:
                return failure.to_json()

        @initialize(target=tasks)
        def first(self):
            return self.create(0, [], None)

        @rule(target=tasks, priority=st.integers(0, 1), needs=st.lists(tasks, max_size=2), assignee=st.none() | ACTORS)
        def create(self, priority, needs, assignee):
            details = {"priority": priority, "assignee": assignee, "depends_on": [each.id for each in needs]}
            self.model.append(
                Task(self.attempt("a", "create_task", title="t", **details)["task_id"], priority, needs, assignee)
            )
            return self.model[-1]

        @rule(target=leases, actor=ACTORS, wanted=st.none() | tasks)
        def claim(self, actor, wanted):
            ready = [each for each in self.model if each.is_ready_for(actor) and wanted in {None, each}]
            best = max(ready, key=lambda each: each.priority, default=None)
            result = self.attempt(actor, "claim_task", task_id=wanted and wanted.id)
            assert result.get("task_id") == (best and best.id)
            if not best:
                return multiple()
            best.status, best.lease = "leased", result["lease"]
            return actor, best, best.lease

        @rule(held=leases)
        def expire(self, held):
            _, task, lease = held
            if task.lease == lease:
                run(control.fetch("update task set expires_at = now() where id = $1", task.id))
                task.expiries += 1
                task.status, task.lease = "open" if task.expiries < 3 else "parked", None

        @rule(held=leases, to=st.none() | ACTORS)
        def hand_off(self, held, to):
            actor, task, lease = held
            result = self.attempt(actor, "handoff_task", task_id=task.id, lease=lease, note="n", to=to)
            assert result.get("error") == (None if task.lease == lease else "lease_lost")
            if task.lease == lease:
                task.status, task.lease, task.assignee, task.expiries = "open", None, to, 0

        @rule(held=leases)
        def complete(self, held):
            actor, task, lease = held
            result = self.attempt(actor, "complete_task", task_id=task.id, lease=lease, summary="s")
            if task.lease == lease:
                task.status, task.lease, task.completed_by = "done", None, actor
                self.receipts[lease] = result["receipt"]
            assert result.get("receipt") == self.receipts.get(lease)

        @rule(actor=ACTORS, task=tasks, verdict=st.sampled_from(["accept", "reopen", "cancel"]))
        def review(self, actor, task, verdict):
            is_allowed = {
                "accept": task.status == "done" and task.completed_by != actor,
                "reopen": task.status != "leased" and (task.status != "open" or bool(task.assignee)),
                "cancel": task.status not in {"accepted", "cancelled"},
            }[verdict]
            assert ("error" not in self.attempt(actor, "review_task", task_id=task.id, verdict=verdict)) == is_allowed
            if is_allowed:
                if verdict == "reopen":
                    task.expiries, task.assignee = 0, None if task.status == "open" else task.assignee
                task.status, task.lease = {"accept": "accepted", "reopen": "open", "cancel": "cancelled"}[verdict], None

        @invariant()
        def statuses_agree(self):
            listed = self.attempt("a", "list_tasks")["tasks"][::-1]
            assert [(each["status"], each.get("assignee")) for each in listed] == [
                (t.status, t.assignee) for t in self.model
            ]

        def teardown(self):
            chain = run(receipts.check_chain(control, self.tenant.id, run(signing_keys.published(control))))
            assert (chain.length, chain.problems) == (len(self.receipts), [])

    explore(Queue, settings=settings(max_examples=25, stateful_step_count=40))
