"""Memory and CPU are shared out by sender."""

import asyncio
import json
import threading
import time
from contextlib import ExitStack

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.aio import budget
from app.aio.budget import PARTY_BYTES, PROCESS_BYTES, Claim, RequestClaim, charge, offload, sender
from app.core.errors import Failure

SIZES = st.sampled_from([0, 1000, 900_000, 5_000_000, 30_000_000])


def claim_for(party, stack):
    token = sender.set(party)
    claim = stack.enter_context(Claim())
    sender.reset(token)
    return claim


@given(st.lists(st.tuples(st.sampled_from("abc"), SIZES), max_size=30))
def test_claims_are_bounded_are_given_back_and_leave_a_newcomer_room(requests):
    held = dict.fromkeys("abc", 0)
    with ExitStack() as stack:
        for party, size in requests:
            try:
                claim_for(party, stack).resize(size)
                held[party] += size
            except Failure as refused:
                assert refused.code == "busy"
        assert max(held.values()) <= PARTY_BYTES
        assert sum(held.values()) == Claim.total <= PROCESS_BYTES + 3_000_000
        claim_for("newcomer", stack).resize(1_000_000)
    assert Claim.total == 0


@pytest.mark.parametrize(("parties", "known_to_be_slow"), [(["noisy"] * 10, False), (list("abcde"), True)])
async def test_usual_work_does_not_queue_behind_long_work(monkeypatch, parties, known_to_be_slow):
    monkeypatch.setattr(budget, "_slow_until", {})
    monkeypatch.setattr(budget, "_SLOW_FACTOR", 10_000)
    may_end = threading.Event()

    def spin():
        started = time.thread_time()
        while time.thread_time() - started < 0.03:
            pass

    async def submit(party, work):
        sender.set(party)
        return await offload(work)

    if known_to_be_slow:
        await asyncio.gather(*(submit(party, spin) for party in parties))
    long = [asyncio.create_task(submit(party, may_end.wait)) for party in parties]
    quiet = asyncio.create_task(submit("quiet", may_end.is_set))
    await asyncio.wait([quiet], timeout=10)
    may_end.set()
    await asyncio.gather(*long)
    assert await quiet is False


async def test_a_party_whose_results_are_unread_waits_and_is_then_refused(monkeypatch):
    monkeypatch.setattr(budget, "_ROOM_SECONDS", 0.1)
    with ExitStack() as stack:
        claim_for("noisy", stack).add(PARTY_BYTES + 1)
        sender.set("quiet")
        await budget.wait_for_room()
        sender.set("noisy")
        with pytest.raises(Failure, match="read each reply"):
            await budget.wait_for_room()


async def test_a_batch_holds_only_its_replies_and_does_not_wait_while_it_does(monkeypatch):
    monkeypatch.setattr(budget, "_ROOM_SECONDS", 3600)
    sender.set("noisy")
    with RequestClaim() as batch, Claim() as other:
        charge(20_000_000)
        batch.keep(5_000_000)
        assert Claim.total == 5_000_000
        other.resize(PARTY_BYTES)  # Its own replies do not stop a call that has started.
        other.add(1)
        with pytest.raises(Failure, match="all the memory"):
            await asyncio.wait_for(budget.wait_for_room(), 10)


@pytest.mark.parametrize("before", ["", '"', "\\", '\\"', '"' * 50_001], ids=range(5))
def test_only_brackets_outside_strings_count_as_arrays_and_objects(before):
    text = json.dumps([before, before + "{}" * 130_000]).encode()
    assert budget.decoded_size(text) < 5 * len(text)
    with pytest.raises(Failure, match="arrays and objects"):
        budget.decoded_size(json.dumps([before, [{}] * 130_000]).encode())
