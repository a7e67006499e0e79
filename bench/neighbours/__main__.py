"""Runs each input against a gateway of its own, and prints what the neighbour and the sender got."""

import asyncio
import re
import resource
import tempfile
from pathlib import Path

from cyclopts import App

from bench import postgres
from bench.neighbours.inputs import INPUTS, Input
from bench.neighbours.probe import neighbour
from bench.neighbours.stage import Stage, staged
from bench.process import BenchError, as_program

P99_SECONDS, WORST_SECONDS, MOST_BYTES = 0.05, 0.25, 256_000_000
# Past these an input is stopped, so that a fault cannot take the machine with it.
_CAP_BYTES, _CAP_SECONDS = 1_000_000_000, 240

app = App(name="python -m bench.neighbours", help_format="plaintext", version_flags=())


@app.default
def main(*names: str, scale: tuple[int, ...] = (1, 10)) -> None:
    """Time one tenant's calls while another behaves badly. It needs Linux.

    Args:
        names: The inputs to run. Default: all.
        scale: How many times its usual size each input has. Can be repeated.
    """
    if unknown := set(names) - INPUTS.keys():
        raise BenchError(f"There is no input {min(unknown)}. They are: {', '.join(INPUTS)}.")
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    print("| input | size | met | neighbour's p99 | its worst | peak memory | the sender got |\n" + "|---" * 7 + "|")
    cases = [(name, each) for name in names or INPUTS for each in scale]
    scratch = tempfile.TemporaryDirectory(prefix="gatepost-bench-", dir="/var/tmp")
    with scratch as folder, postgres.start(Path(folder)) as server:
        failed = [f"{name} at {each}x" for name, each in cases if not asyncio.run(_run(server, name, each))]
    if failed:
        raise BenchError(f"Not met: {', '.join(failed)}.")


async def _run(server: postgres.Postgres, name: str, scale: int) -> bool:
    async with staged(server, scale, reads_log=INPUTS[name].reads_log) as stage:
        seconds = sorted(await _timed(stage, INPUTS[name]))
        p99, peak, answers = seconds[int(len(seconds) * 0.99)], _peak_bytes(stage), stage.sender.answers
    is_met = p99 < P99_SECONDS and seconds[-1] < WORST_SECONDS and peak < MOST_BYTES
    is_met = is_met and answers.keys() <= INPUTS[name].answers
    told = "; ".join(
        filter(None, [", ".join(f"{count:,} {each}" for each, count in answers.most_common()), stage.remark])
    )
    figures = f"{p99 * 1000:.0f} ms | {seconds[-1] * 1000:.0f} ms | {peak / 1e6:.0f} MB"
    print(f"| {name} | {scale}x | {'yes' if is_met else 'NO'} | {figures} | {told} |", flush=True)
    return is_met


async def _timed(stage: Stage, bad: Input) -> list[float]:
    async def finish() -> None:
        async for _ in steps:
            pass

    steps = bad.steps(stage)
    await anext(steps)
    with neighbour(stage.sender.port, stage.neighbours_token) as seconds:
        running = asyncio.create_task(asyncio.wait_for(finish(), _CAP_SECONDS))
        while not (await asyncio.wait([running], timeout=0.1))[0]:
            if _peak_bytes(stage) > _CAP_BYTES:
                raise BenchError(f"The gateway grew past {_CAP_BYTES:,} bytes.")
        running.result()
    return seconds


def _peak_bytes(stage: Stage) -> int:
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{stage.gateway.pid}/status").read_text())
    if not peak:
        raise BenchError("The gateway died.")
    return int(peak[1]) * 1024


if __name__ == "__main__":
    with as_program():
        app()
