"""Results as Markdown tables, aligned so that they also read well in a terminal."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import median

from bench.measure import Result, Round
from bench.workloads import WORKLOADS

Results = Mapping[str, Mapping[str, Result]]
"""By workload, then by contender."""


def report(results: Results, ours: Sequence[str], peers: Sequence[str]) -> str:
    measures: dict[str, Callable[[Result], str]] = {
        "Calls a second: median (lowest to highest round)": _rate_and_range,
        "99th percentile of latency under load, ms": _typical(lambda each: each.p99_ms),
        "Median latency on one connection, ms": lambda result: _number(result.lone_call_ms),
        "Server's CPU for each call, µs": _typical(lambda each: each.server_cpu_us),
        "PostgreSQL's CPU for each call, µs": _typical(lambda each: each.postgres_cpu_us),
        "Resident memory, highest round, MB": lambda result: f"{max(each.resident_mb for each in result.rounds):,.0f}",
        "Context for one answer, bytes": lambda result: f"{result.context_bytes:,}",
    }
    names = [*ours, *peers]
    tables = [
        _table(
            heading,
            names,
            {key: [show(row[name]) if name in row else "" for name in names] for key, row in results.items()},
        )
        for heading, show in measures.items()
    ]
    if pairs := [(own, peer) for peer in peers for own in ours]:
        ratios = {key: [_ratio(key, row, *pair) for pair in pairs] for key, row in results.items()}
        tables.append(_table("Ratio of calls a second (target)", [" / ".join(pair) for pair in pairs], ratios))
    return "\n\n".join(tables)


def _rates(result: Result) -> list[float]:
    return [each.calls_a_second for each in result.rounds]


def _rate_and_range(result: Result) -> str:
    rates = _rates(result)
    return f"{_number(median(rates))} ({_number(min(rates))} to {_number(max(rates))})"


def _typical(figure: Callable[[Round], float]) -> Callable[[Result], str]:
    return lambda result: _number(median(map(figure, result.rounds)))


def _ratio(workload: str, row: Mapping[str, Result], own: str, peer: str) -> str:
    if peer not in row:
        return ""
    ratio, target = median(_rates(row[own])) / median(_rates(row[peer])), WORKLOADS[workload].targets.get(peer)
    note = "" if target is None else f" ({'short of ' if ratio < target else ''}{target:g}x)"
    return f"{_number(ratio)}x{note}"


def _number(value: float) -> str:
    return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f}"


def _table(heading: str, columns: Sequence[str], rows: Mapping[str, Sequence[str]]) -> str:
    header, *body = lines = [["workload", *columns], *([WORKLOADS[key].title, *row] for key, row in rows.items())]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]

    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cell.ljust(width) for cell, width in zip(cells, widths, strict=True))} |"

    return "\n".join([f"### {heading}", "", line(header), line("-" * width for width in widths), *map(line, body)])
