import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2
import pytest

from tests.support.tools import eventually


class Traffic:
    """One session calling without pause, and every reply that it got."""

    def __init__(self, peer, route):
        self.replies = []
        self.broken = []
        self._peer = peer
        self._route = route
        self._stop = threading.Event()

    @contextmanager
    def flowing(self):
        with ThreadPoolExecutor() as threads:
            callers = [threads.submit(self._call_until_stopped) for _ in range(3)]
            try:
                self.wait_for_answers()
                yield self
                self.wait_for_answers()
            finally:
                self._stop.set()
        for caller in callers:
            caller.result()

    @property
    def answered(self):
        return [reply for reply in self.replies if reply.status_code == 200]

    @property
    def statuses(self):
        return {reply.status_code for reply in self.replies}

    def wait_for_answers(self):
        wanted = len(self.answered) + 20
        eventually(lambda: len(self.answered) >= wanted, 30)

    def assert_answers_are_right_and_audited(self, tenant):
        assert not [reply.text for reply in self.answered if "[[1]]" not in reply.text]
        audited = {request_id for (request_id,) in tenant.audit("request_id")}
        assert {reply.headers["x-request-id"] for reply in self.answered} <= audited

    def _call_until_stopped(self):
        while not self._stop.wait(0.01):
            try:
                self.replies.append(self._peer.post(self._peer.call("query", statement="select 1"), self._route))
            except httpx2.TransportError as error:
                self.broken.append(error)


@pytest.fixture
def traffic():
    return lambda peer, route=None: Traffic(peer, route).flowing()
