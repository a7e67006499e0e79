"""The requirements of a soak, each with what was measured."""

import time
from collections import Counter
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import psutil

from app.postgres.driver.pools import IDLE_SECONDS
from app.server.storage import CONTROL_CONNECTIONS
from bench.postgres import CONTROL
from bench.soak.ledger import TENANTS, Ledger
from bench.soak.stage import NOISY, Stage

_MOST_GROWTH = 0.05
_SESSIONS = "select count(*) from pg_stat_activity where backend_type = 'client backend' and pid <> pg_backend_pid()"


class Check(NamedTuple):
    requirement: str
    measured: str
    faults: Sequence[str]


def answers(ledger: Ledger) -> list[Check]:
    excused = ", ".join(f"{count:,} {kind}" for kind, count in ledger.excused.most_common()) or "none"
    right = f"{ledger.succeeded.total():,} right, of {len(ledger.succeeded)} kinds. During restarts: {excused}"
    return [
        Check("No answer from another tenant", f"{len(ledger.answered):,} answers", ledger.foreign),
        Check("Answers are right", right, ledger.wrong if ledger.succeeded else ["No call succeeded."]),
    ]


def audit(stage: Stage, ledger: Ledger) -> Check:
    rows = stage.control.sql(CONTROL, "select request_id, tenant from audit where outcome <> 'started'")
    recorded = set(rows.splitlines())
    missing = [each for each in map("|".join, ledger.answered.items()) if each not in recorded]
    return Check("Every answer has its audit record", f"{len(ledger.answered) - len(missing):,} matched", missing)


def writes(stage: Stage, ledger: Ledger) -> Check:
    faults = []
    for tenant in TENANTS:
        stored = Counter(stage.data.sql(tenant, "table entry").split())
        keys = ledger.committed[tenant] | stored.keys()
        faults += [f"{tenant} has {key} {stored[key]} times" for key in keys if stored[key] != 1]
    return Check("A committed write is stored once", f"{sum(map(len, ledger.committed.values())):,} writes", faults)


def memory(samples: Sequence[float]) -> Check:
    """The first quarter is for caches to fill."""
    quarter = len(samples) // 4
    levels = [median(samples[at * quarter : (at + 1) * quarter]) / 1e6 for at in range(4)]
    growth = levels[3] / min(levels[1:3]) - 1
    measured = f"{', '.join(f'{level:.1f}' for level in levels)} MB by quarter"
    return Check("Memory is flat", measured, [f"It grew by {growth:.1%}."] if growth > _MOST_GROWTH else [])


def noise(stage: Stage, answers: Counter[str]) -> Check:
    """The other checks show that it harmed nobody."""
    sql = f"select count(*), sum(count) from audit where tenant = '{NOISY}'"
    records, requests = map(int, stage.control.sql(CONTROL, sql).split("|"))
    told = ", ".join(f"{count:,} {answer}" for answer, count in answers.most_common())
    faults = [] if answers["rate_limited"] and records < requests else ["It was not limited, or not summarised."]
    return Check("A badly behaved tenant is held back", f"{told}. {requests:,} requests in {records:,} records", faults)


def streams(ledger: Ledger, wanted: int, at_end: int) -> Check:
    # A few are always between hanging up and reconnecting.
    faults = [f"{wanted - at_end:,} did not come back."] if at_end < 0.95 * wanted else []
    return Check("Streams reconnect", f"{at_end:,} open at the end, {ledger.opened_streams:,} in all", faults)


def connections(stage: Stage) -> Check:
    """Once the clients have left and idle connections have expired, only the control database's may remain."""
    deadline = time.monotonic() + 2 * IDLE_SECONDS
    while (check := _connections_now(stage)).faults and time.monotonic() < deadline:
        time.sleep(1)
    return check


def logs(stage: Stage) -> Check:
    lines = [line for log in stage.folder.glob("*.log") for line in log.read_text().splitlines()]
    tracebacks = [line[-600:] for line in lines if "Traceback" in line]
    return Check("No traceback is logged", f"{len(lines):,} lines", tracebacks)


def _connections_now(stage: Stage) -> Check:
    ports = [
        each.raddr.port if each.raddr else None
        for replica in stage.replicas()
        for each in replica.net_connections()
        if each.status != psutil.CONN_LISTEN
    ]
    counts = {
        "tenant sessions": (int(stage.data.sql("postgres", _SESSIONS)), 0),
        "control sessions": (int(stage.control.sql("postgres", _SESSIONS)), 2 * CONTROL_CONNECTIONS),
        "control sockets": (ports.count(stage.control.port), 2 * CONTROL_CONNECTIONS),
        "other sockets": (len(ports) - ports.count(stage.control.port), 0),
    }
    return Check(
        "No connection is leaked",
        ", ".join(f"{count} {name}" for name, (count, _) in counts.items()),
        [f"{count} {name}, where at most {most} may stay" for name, (count, most) in counts.items() if count > most],
    )
