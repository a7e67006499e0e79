"""How long deployment files take. Run with `python -m bench.apply`."""

import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import yaml

from app.core.codec import Json
from bench import postgres
from bench.process import as_program
from bench.servers.base import Site
from bench.servers.gatepost import Gatepost


def _team(number: int, database: Json) -> Json:
    members = {f"person{number}-{each}@example.com": {"role": "reader" if each else "admin"} for each in range(7)}
    return {
        "limits": {"max_rows": 500},
        "members": members,
        "groups": {f"team-{number}": {"role": "reader"}},
    } | database


def main() -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gatepost-bench-", dir="/var/tmp")))
        server = stack.enter_context(postgres.start(folder))
        gatepost, file = Gatepost(Site(folder, server, stack, workers=1)), folder / "gatepost.yaml"
        main = {"url": server.admin_url(postgres.DATA), "provision": True}
        full = {"databases": {"main": main}, "packs": ["dba"]}

        def timed(title: str, *arguments: str) -> None:
            start = time.perf_counter()
            gatepost.cli(*arguments)
            print(f"{title}: {time.perf_counter() - start:.2f} s", flush=True)

        teams = {f"team{number}": _team(number, full) for number in range(6)}
        file.write_text(yaml.safe_dump({"tenants": teams}))
        timed("Six teams, each with a provisioned database, a pack and 7 members", "apply", str(file), "--yes")
        teams |= {f"team{number}": _team(number, {}) for number in range(6, 1000)}
        file.write_text(yaml.safe_dump({"tenants": teams}))
        timed("994 more, each with 7 members and a group", "apply", str(file), "--yes")
        timed("The same file, unchanged", "apply", str(file), "--yes")
        timed("Its export", "export")


if __name__ == "__main__":
    with as_program():
        main()
