"""Fuzzes the readers of outside text: `python -m bench.fuzz TARGET`. Needs `pip install atheris`."""

import resource
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal, NoReturn

import atheris
from cyclopts import App

with atheris.instrument_imports(include=["app"]):
    from app.core.codec import dumps
    from app.core.dsn import parse_dsn
    from app.core.errors import Failure, ProtocolError
    from app.features.packs.definition import Pack
    from app.features.packs.file import SHIPPED, PackFile
    from app.postgres.guard.read_guard import check_read
    from app.postgres.guard.write_guard import check_write
    from app.transport import jsonrpc

_MAX_MEMORY_BYTES = 2 * 2**30
_MAX_CPU_SECONDS = 2
"""For one input. CPU time, so that a busy machine makes no finding."""


def _decoder(data: bytes) -> None:
    message = jsonrpc.check(jsonrpc.decode(data))
    dumps(message)
    if "method" in message:
        client = jsonrpc.handshake_client(message["params"])
        dumps((jsonrpc.modern_client(message) if jsonrpc.is_modern(message) else client).name)


def _guard(data: bytes) -> None:
    with suppress(Failure):
        check_write(data.decode(errors="replace"))
    check_read(data.decode(errors="replace"))


def _dsn(data: bytes) -> None:
    dsn = parse_dsn(data.decode(errors="surrogateescape"))  # As arguments and the environment arrive.
    try:
        assert parse_dsn(dsn.url) == dsn, "The stored form means something else."
    except Failure as failure:
        raise AssertionError("The stored form cannot be read.") from failure


def _pack(data: bytes) -> None:
    Pack.model_validate_json(PackFile("fuzz", data).pack.stored())


_CASES = Path(__file__).parents[1] / "tests/cases"
_MESSAGES = [
    b'{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25",'
    b'"capabilities":{"elicitation":{"form":{}}},"clientInfo":{"name":"a","version":[1.5e-300,"\\ud83d\\ude00"]}}}',
    b'{"jsonrpc":"2.0","id":"a","method":"ping","params":{"n":[[0.12345678901234567890]],"_meta":{'
    b'"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}}}',
]
_DSNS = [
    b"postgresql://u:p%40@[::1]:5432/d?sslmode=require&options=-c+a%3Db&sslrootcert=a.pem",
    b"export DATABASE_URL='jdbc:postgresql://h/d?user=u&password=p@q&currentSchema=s'",
    b"host=/run/pg port=5432 user=u password='a\\'b' dbname=d",
    b"psql -h h -p 1 -U u -d d",
]
_PACK = b"""name: a
prompts:
- &p {name: p, description: d, parameters: [{name: n, type: number, description: d, minimum: 1, enum: [2], default: 2}],
  messages: [{template: "{% for a in [n] %}{{ (9 ** 9 * 'a') | center(9) }}{% endfor %}"}]}
resources:
- {name: r, description: d, uri: "a://b", statement: select 1}
"""


def _statements() -> list[bytes]:
    cases = [jsonrpc.decode(line) for file in _CASES.glob("*.jsonl") for line in file.read_bytes().splitlines()]
    return [*(case["sql"].encode() for case in cases), b"alter table a add b int", b"update a set b = (1) + $1"]


# Each reader, its first inputs, and the most bytes that it accepts.
_TARGETS: dict[str, tuple[Callable[[bytes], None], list[bytes], int]] = {
    "decoder": (_decoder, _MESSAGES, jsonrpc.MAX_MESSAGE_BYTES),
    "guard": (_guard, _statements(), 65_536),
    "dsn": (_dsn, _DSNS, 8192),
    "pack": (_pack, [_PACK, (SHIPPED / "orders.yaml").read_bytes()], 2_000_000),
}


def _stretched(data: bytes, size: int) -> bytes:
    """With one short piece repeated, which is what makes nesting deep and a regular expression slow."""
    start = hash(data) % len(data)
    piece = data[start : start + 1 + hash(data) // len(data) % 8]
    return data[:start] + piece * ((size - len(data)) // len(piece)) + data[start:]


def _out_of_time(*_: object) -> NoReturn:
    raise SystemError(f"Over {_MAX_CPU_SECONDS} s of CPU.")


def main(target: Literal["decoder", "guard", "dsn", "pack"], *, seconds: int = 40) -> None:
    """Fuzz one reader. Each new kind of fault is printed, with a file that holds its input."""
    read, seeds, size = _TARGETS[target]
    folder = Path(tempfile.mkdtemp(prefix=f"gatepost-fuzz-{target}-"))
    (corpus := folder / "corpus").mkdir()
    for number, seed in enumerate(seeds):
        (corpus / str(number)).write_bytes(seed)
    faults: set[tuple[type, str]] = set()
    started, stretching = time.monotonic(), 0.0

    def attempt(data: bytes) -> None:
        signal.setitimer(signal.ITIMER_VIRTUAL, _MAX_CPU_SECONDS)
        try:
            with suppress(Failure, ProtocolError):
                read(data)
        except Exception as error:
            place = [frame.name for frame in traceback.extract_tb(error.__traceback__) if "/app/" in frame.filename]
            if (kind := (type(error), "".join(place[-1:]))) not in faults:
                faults.add(kind)
                (saved := folder / f"fault-{len(faults)}").write_bytes(data)
                print(f"FAULT {saved}: {error!r:.200} in {kind[1] or target}", flush=True)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    def one_input(data: bytes) -> None:
        nonlocal stretching
        attempt(data)
        if data and stretching < ((now := time.monotonic()) - started) / 2:  # Large inputs get half of the time.
            attempt(_stretched(data, size))
            stretching += time.monotonic() - now

    signal.signal(signal.SIGVTALRM, _out_of_time)
    resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
    options = [f"-max_total_time={seconds}", "-timeout=20", "-verbosity=0", "-print_final_stats=1"]
    atheris.Setup([sys.argv[0], *options, f"-artifact_prefix={folder}/", str(corpus)], one_input)
    atheris.Fuzz()


if __name__ == "__main__":
    App(name="python -m bench.fuzz", default_command=main, help_format="plaintext", version_flags=())()
