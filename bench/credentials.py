"""Compares a JWT caller with a token caller on one gateway: `python -m bench.credentials`."""

import copy
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import cyclopts
from cyclopts.types import PositiveInt

from bench import postgres
from bench.client import MODERN
from bench.issuer import FakeIssuer
from bench.measure import Contender, Pace, measure
from bench.process import Command, as_program
from bench.report import report
from bench.servers.base import Site
from bench.servers.gatepost import Gatepost
from bench.workloads import WORKLOADS

_WORKLOAD = "sql-1"


class _WithIssuer(Gatepost):
    def _launch(self, command: Command, variables: Mapping[str, str] = {}) -> None:
        self.issuer = self.site.stack.enter_context(FakeIssuer())
        super()._launch(command, {**variables, **self.issuer.settings})


def main(*, rounds: PositiveInt = 5, seconds: PositiveInt = 5, connections: PositiveInt = 16) -> None:
    """Measure one member's calls with a JWT and with a token, in turns."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gatepost-bench-", dir="/var/tmp")))
        by_token = _WithIssuer(Site(folder, stack.enter_context(postgres.start(folder)), stack, workers=1))
        by_jwt = copy.copy(by_token)
        by_jwt.token = by_token.issuer.token(sub="agent")
        contenders = {"jwt": Contender(by_jwt, MODERN), "token": Contender(by_token, MODERN)}
        results = measure(WORKLOADS[_WORKLOAD], contenders, Pace(rounds, seconds, connections))
    print(report({_WORKLOAD: results}, ["jwt"], ["token"]))


if __name__ == "__main__":
    with as_program():
        cyclopts.run(main)
