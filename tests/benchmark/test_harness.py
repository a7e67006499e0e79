"""The benchmark's figures are only worth something if it notices wrong answers."""

import subprocess
import sys
from dataclasses import replace

import pytest

from bench.client import HANDSHAKE, KEY, MODERN, Call, Client, Markers, tool
from bench.load import Load
from bench.process import BenchError
from tests.support.tools import ROOT, eventually, require

THREE_ROWS = f"select 'ref-' || to_char(n, 'FM0000') from generate_series({KEY}, {KEY} + 2) as n"


@pytest.fixture(scope="module")
def call(deployment):
    require("wrk")
    token = deployment.tenant("").caller().token
    return Call(token, tool("query", statement=THREE_ROWS), keys=1000, markers=Markers("ref-", digits=4, count=3))


def answered(gateway, call, version=HANDSHAKE):
    load = Load(Client(gateway.mcp_url, version), [call])
    return eventually(lambda: load.run(connections=2, seconds=1).answered, 30)


@pytest.mark.parametrize("version", [HANDSHAKE, MODERN])
def test_right_answers_are_counted(gateway, call, version):
    assert answered(gateway, call, version) > 0


@pytest.mark.parametrize(
    ("statement", "fault"),
    [
        (THREE_ROWS.replace(KEY, "1"), "in its place"),
        (f"{THREE_ROWS} order by n desc", "in its place"),
        (THREE_ROWS.replace("+ 2", "+ 3"), "too many"),
        ("select 1 / 0", "an error"),
    ],
    ids=["another request's rows", "the wrong order", "an extra row", "a failure"],
)
def test_a_wrong_answer_stops_the_run(gateway, call, statement, fault):
    with pytest.raises(BenchError, match=fault):
        answered(gateway, replace(call, request=tool("query", statement=statement)))


def test_the_command_measures_and_reports():
    require("wrk")
    options = ["sql-1", "--servers", "gatepost-2026", "--rounds", "1", "--seconds", "1", "--connections", "1"]
    done = subprocess.run([sys.executable, "-m", "bench", *options], cwd=ROOT, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("| ad-hoc SQL, 1 row |") == done.stdout.count("### ") == 7
