"""The process's memory and CPU, shared out among those who send it work.

A party is a tenant, or an address that has not signed in. Work is charged to the party in `sender`.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, Self, TypeVar, TypeVarTuple
from weakref import WeakValueDictionary

from app.core.codec import LARGE_BYTES, SMALL_BYTES, loads
from app.core.errors import Code, Failure

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

PARTY_BYTES = 32_000_000
PROCESS_BYTES = 64_000_000
BATCH_BYTES = 8_000_000
MAX_CONTAINERS = 120_000
# What a party may hold however much the others do.
_ASSURED_BYTES = 1_000_000
_SEND_LESS = "Try again shortly, with fewer or smaller requests at once, and read each reply."
_PAUSE_SECONDS = 0.002
# Work that takes more CPU time than this sends its party to the slow worker, for so many times as long.
_LONG_SECONDS, _SLOW_FACTOR = 0.02, 10
_CHARGED_BYTES = 20_000
_SLICE_BYTES = 32_768
_ROOM_SECONDS, _ROOM_CHECKS = 5, 100

sender: ContextVar[Hashable] = ContextVar("sender", default=None)

_request: ContextVar["RequestClaim | None"] = ContextVar("request", default=None)
_held: Counter[Hashable] = Counter()
# Two, because work is not known to be long until it has run. More would crowd out the event loop.
_quick_workers = ThreadPoolExecutor(2, "gatepost-worker")
_slow_worker = ThreadPoolExecutor(1, "gatepost-slow-worker")
_slow_until: dict[Hashable, float] = {}
_queues: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()
_turns: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()


class Claim:
    """Memory that is held for the sender until the block ends."""

    total = 0

    def __init__(self, advice: str = _SEND_LESS) -> None:
        self._party = sender.get()
        self._size = 0
        self._advice = advice

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._size:
            self.resize(0)

    def resize(self, size: int) -> None:
        """Raises a Failure, and holds what it did before, if the sender has no room for that much.

        There is always room for one claim by itself, or beside its own request's. Each has a limit of its own.
        """
        growth = size - self._size
        held = _held[self._party] + growth
        request = _request.get()
        own = size + (request._size if request and request is not self else 0)
        fills_party = held > PARTY_BYTES and held - own > _ASSURED_BYTES
        fills_process = Claim.total + growth > PROCESS_BYTES and min(held, Claim.total - self._size) > _ASSURED_BYTES
        if growth > 0 and (fills_party or fills_process):
            raise _no_room(self._advice)
        self.add(growth)

    def add(self, size: int) -> None:
        self._size += size
        Claim.total += size
        _held[self._party] += size
        if not _held[self._party]:
            del _held[self._party]


class RequestClaim(Claim):
    """For a whole request, to which `charge` adds."""

    kept = 0
    """The replies that a batch has so far."""
    _charged = 0

    def __enter__(self) -> Self:
        self._token = _request.set(self)
        self.is_open = True
        return self

    def __exit__(self, *details: object) -> None:
        self.is_open = False
        _request.reset(self._token)
        super().__exit__(*details)

    def keep(self, size: int) -> None:
        """Of all that one message of a batch was charged for, only a reply of this size is left."""
        self.add(size - self._charged)
        self.kept += size
        self._charged = 0


def charge(size: int) -> None:
    """For a result, which exists already and cannot be refused. The sender's next work waits in its place."""
    if size > _CHARGED_BYTES and (claim := _request.get()) and claim.is_open:
        claim.add(size)
        claim._charged += size


async def wait_for_room() -> None:
    """Until the sender's other requests hold less than its share. Raises a Failure if that takes long."""
    own = _request.get()
    kept = own.kept if own and own.is_open else 0
    if kept > BATCH_BYTES:
        raise _no_room("This call was not run. Send it again, in a smaller batch.")
    for _ in range(_ROOM_CHECKS):
        if Claim.total <= PARTY_BYTES:
            return
        others = _held[sender.get()] - (own._size if own else 0)
        if others <= (PARTY_BYTES if Claim.total < PROCESS_BYTES else _ASSURED_BYTES):
            return
        if kept:
            break  # Batches that waited while they hold replies would be waiting for each other.
        await asyncio.sleep(_ROOM_SECONDS / _ROOM_CHECKS)
    raise _no_room(_SEND_LESS)


def _no_room(advice: str) -> Failure:
    return Failure(Code.BUSY, "Your open requests hold all the memory that they may.", advice, retry_after_seconds=1)


def decoded_size(json: bytes) -> int:
    """About the most memory that JSON text takes as objects, with the copies that a request makes of it."""
    structure = _outside_strings(json) if _brackets(json) > MAX_CONTAINERS else json
    containers = _brackets(structure)
    # Decoding cannot be interrupted, and it is these that take the time.
    if containers > (most := max(MAX_CONTAINERS, len(json) // 25)):
        raise Failure(Code.TOO_LARGE, f"The message has more than {most:,} arrays and objects.", "Use fewer at once.")
    return 4 * len(json) + 150 * containers + 30 * structure.count(b",")


def _brackets(json: bytes) -> int:
    return json.count(b"[") + json.count(b"{")


def _outside_strings(json: bytes) -> bytes:
    unescaped = json.replace(b"\\\\", b"").replace(b'\\"', b"")
    kept, quotes = [], 0
    # In slices, because the pieces of a text that is all quotes take many times its size.
    for start in range(0, len(unescaped), _SLICE_BYTES):
        pieces = unescaped[start : start + _SLICE_BYTES].split(b'"')
        kept.append(b"".join(pieces[quotes % 2 :: 2]))
        quotes += len(pieces) - 1
    return b"".join(kept)


async def offload(work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Run `work` off the event loop. A party runs one thing at a time, apart from the others if its work is long."""
    party, seconds = sender.get(), 0.0

    def timed() -> T:
        nonlocal seconds
        started = time.thread_time()
        try:
            return work(*arguments)
        finally:
            seconds = time.thread_time() - started

    queue = _queues.setdefault(party, asyncio.Lock())
    has_to_wait = queue.locked()
    async with queue:
        if has_to_wait:
            # Some steps hold the interpreter throughout. Back to back, they would hit one call again and again.
            await asyncio.sleep(_PAUSE_SECONDS)
        workers = _slow_worker if _slow_until.get(party, 0) > time.monotonic() else _quick_workers
        running = asyncio.get_running_loop().run_in_executor(workers, timed)
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            # It cannot be stopped, so its sender keeps its place and its claims until it is over.
            await asyncio.gather(running, return_exceptions=True)
            raise
        finally:
            if seconds > _LONG_SECONDS:
                _slow_down(party, _SLOW_FACTOR * seconds)


def _slow_down(party: Hashable, seconds: float) -> None:
    now = time.monotonic()
    for each in [each for each, until in _slow_until.items() if until < now]:
        del _slow_until[each]
    _slow_until[party] = max(_slow_until.get(party, 0), now + seconds)


async def take_turn() -> None:
    """Of a party's tasks that wait here, one goes on in each turn of the event loop."""
    async with _turns.setdefault(sender.get(), asyncio.Lock()):
        await asyncio.sleep(0)


async def offload_if(is_large: bool, work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Small work is quicker done than handed over."""
    return await offload(work, *arguments) if is_large else work(*arguments)


async def loads_claimed(data: bytes, claim: Claim) -> Any:
    """`loads`, for text that may be large. Raises a Failure if its sender has no room for what it would become."""
    if len(data) <= SMALL_BYTES:
        return loads(data)
    claim.resize(await offload_if(_brackets(data) > MAX_CONTAINERS, decoded_size, data))
    return await offload_if(len(data) > LARGE_BYTES, loads, data)
