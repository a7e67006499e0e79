"""A PostgreSQL of the gateway's own, for when no control database is configured.

It listens on a socket only. The first process that needs it starts it, any of them starts it again if it dies,
and the last one stops it.
"""

import fcntl
import hashlib
import os
import pwd
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from app.core.dsn import Dsn
from app.core.errors import Code, Failure

_FOLDERS = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
    "Applications/Postgres.app/Contents/Versions/*/bin",
)
_INSTALL = "with `apt install postgresql` or `brew install postgresql@17`, or set GATEPOST_DATABASE_URL"
_SOCKET = ".s.PGSQL.5432"
_MAX_SOCKET_PATH = 100
_OLDEST_MAJOR = 14
_WAIT_SECONDS = 120
_WATCH_SECONDS = 1
_RETRY_PAUSES = (0.5, 1, 2)


def find_binaries(major: int | None = None) -> Path:
    # An environment's own programs count even when it is not activated.
    path = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
    found = filter(None, (shutil.which(name, path=path) for name in ("initdb", "pg_config")))
    on_path = [Path(program).resolve().parent for program in found]
    installed = [folder for pattern in _FOLDERS for folder in sorted(Path("/").glob(pattern), reverse=True)]
    for folder in (*on_path, *installed):
        version = _major_version(folder)
        if version >= _OLDEST_MAJOR and major in {None, version}:
            return folder
    raise _failed(f"PostgreSQL {major or f'{_OLDEST_MAJOR} or later'} is not installed.", f"Install it {_INSTALL}.")


def stored_secret(path: Path) -> str:
    """Call this while holding the folder's lock."""
    if not path.exists():
        draft = path.with_suffix(".new")
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            file.write(secrets.token_urlsafe(32))
            file.flush()
            os.fsync(file.fileno())
        draft.rename(path)
    return path.read_text().strip()


class PrivatePostgres:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._data = self._folder / "postgres"
        self._owner = _unprivileged_user() if os.geteuid() == 0 else None
        self._server: subprocess.Popen[bytes] | None = None
        self._sockets = self._data
        if len(os.fsencode(self._data / _SOCKET)) > _MAX_SOCKET_PATH:
            self._sockets = Path("/tmp") / f"gatepost-{hashlib.sha256(os.fsencode(self._data)).hexdigest()[:16]}"

    @contextmanager
    def running(self) -> Iterator[tuple[Dsn, str]]:
        """The superuser's connection string, and the secret key that is kept beside the data."""
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            users = (self._folder / "users.lock").open("a")
        except OSError as error:
            raise _failed(f"Cannot use {self._folder}: {error.strerror}.", "Set GATEPOST_DATA_DIR.") from None
        with users:
            with self._exclusively():
                password, key = (stored_secret(self._folder / name) for name in ("password", "secret_key"))
                if not self._data.exists():
                    self._create()
                self._ensure_running()
                fcntl.flock(users, fcntl.LOCK_SH)
            try:
                with self._watched():
                    yield Dsn(str(self._sockets), 5432, "gatepost", "postgres", password), key
            finally:
                with self._exclusively():
                    if _is_last(users) and self._is_listening():
                        self._stop()

    @contextmanager
    def _exclusively(self) -> Iterator[None]:
        with (self._folder / "start.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    @contextmanager
    def _watched(self) -> Iterator[None]:
        def watch() -> None:
            while not done.wait(_WATCH_SECONDS):
                if not self._is_listening():
                    # The change feed logs the outage, and postgres.log has its cause.
                    with suppress(Failure, OSError), self._exclusively():
                        self._ensure_running()

        done, watcher = threading.Event(), threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()

    def _ensure_running(self) -> None:
        self._make_own_folder(self._sockets)
        # A process that was killed may have left the server starting up or shutting down.
        _wait_until(lambda: self._is_ready() or not self._is_listening())
        if self._is_listening() or self._start():
            return
        for pause in _RETRY_PAUSES:
            time.sleep(pause)
            if self._is_listening():
                _wait_until(self._is_ready)
                return
            # After a crash these may name a process id that was reused. PostgreSQL still refuses to start
            # while any of the old server's processes holds its shared memory.
            for lock_file in (self._data / "postmaster.pid", self._sockets / f"{_SOCKET}.lock"):
                lock_file.unlink(missing_ok=True)
            if self._start():
                return
        raise self._see_log("did not start")

    def _create(self) -> None:
        # Made under another name, so that an interrupted run leaves no half-made cluster in place.
        draft = self._folder / "postgres.new"
        shutil.rmtree(draft, ignore_errors=True)
        self._make_own_folder(draft)
        options = ["--username=gatepost", "--auth=scram-sha-256", "--encoding=UTF8", "--no-locale"]
        password = self._folder / "password"
        os.chown(password, draft.stat().st_uid, -1)
        with self._launcher() as (reach, launch):
            initdb = launch([find_binaries() / "initdb", "-D", reach(draft), *options, f"--pwfile={reach(password)}"])
            if initdb.wait():
                raise self._see_log("could not be created")
        draft.rename(self._data)

    def _start(self) -> bool:
        if self._server:
            self._server.poll()  # Until it is reaped, a dead server seems to hold its lock files.
        binaries = find_binaries(int((self._data / "PG_VERSION").read_text()))
        with self._launcher() as (reach, launch):
            settings = [
                "listen_addresses=",
                "port=5432",
                "max_connections=300",
                f'unix_socket_directories="{reach(self._sockets)}"',
            ]
            server = launch([binaries / "postgres", "-D", reach(self._data), *(f"--{each}" for each in settings)])
        _wait_until(lambda: server.poll() is not None or self._is_ready())
        self._server = server
        return self._is_listening()

    def _stop(self) -> None:
        os.kill(int(self._pid_file()[0]), signal.SIGINT)
        _wait_until(lambda: not self._pid_file())
        if self._server:
            self._server.wait()

    def _pid_file(self) -> list[str]:
        try:
            return [line.strip() for line in (self._data / "postmaster.pid").read_text().splitlines()]
        except FileNotFoundError:
            return []

    def _is_ready(self) -> bool:
        return self._is_listening() and "ready" in self._pid_file()[7:8]

    def _is_listening(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self._sockets / _SOCKET)) == 0

    def _make_own_folder(self, folder: Path) -> None:
        uid = self._owner.pw_uid if self._owner else os.geteuid()
        if not os.path.lexists(folder):
            folder.mkdir(mode=0o700)
            os.chown(folder, uid, -1)
        if folder.lstat().st_uid != uid:
            raise _failed(f"{folder} belongs to another user.", "Run as that user, or set GATEPOST_DATA_DIR.")

    @contextmanager
    def _launcher(
        self,
    ) -> Iterator[tuple[Callable[[Path], str], Callable[[list[Any]], subprocess.Popen[bytes]]]]:
        """PostgreSQL refuses root. As root, it runs as another user and is handed its folders already
        open, so that no parent folder has to let that user in.
        """
        handles: list[int] = []

        def reach(path: Path) -> str:
            if self._owner is None or sys.platform != "linux":
                return str(path)
            handles.append(os.open(path, os.O_RDONLY))
            stack.callback(os.close, handles[-1])
            return f"/proc/self/fd/{handles[-1]}"

        def launch(command: list[Any]) -> subprocess.Popen[bytes]:
            user: dict[str, Any] = (
                {"user": self._owner.pw_uid, "group": self._owner.pw_gid, "extra_groups": []} if self._owner else {}
            )
            return subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                env={"LC_ALL": "C", "PATH": os.defpath},
                pass_fds=handles,
                start_new_session=True,
                **user,
            )

        with ExitStack() as stack, (self._folder / "postgres.log").open("a") as log:
            yield reach, launch

    def _see_log(self, what: str) -> Failure:
        log = self._folder / "postgres.log"
        last_lines = " ".join(log.read_text(errors="replace").splitlines()[-2:])
        return _failed(f"The private PostgreSQL {what}: {last_lines}", f"See {log}.")


def _unprivileged_user() -> pwd.struct_passwd:
    try:
        return pwd.getpwnam("postgres")
    except KeyError:
        return pwd.getpwnam("nobody")


def _major_version(binaries: Path) -> int:
    """0 for a folder with no server in it, such as that of a client-only package."""
    if not all((binaries / program).exists() for program in ("initdb", "postgres")):
        return 0
    banner = subprocess.run([binaries / "postgres", "-V"], capture_output=True, text=True, check=False).stdout
    return int(match[0]) if (match := re.search(r"\d+", banner)) else 0


def _is_last(users: IO[str]) -> bool:
    try:
        fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    finally:
        fcntl.flock(users, fcntl.LOCK_UN)
    return True


def _wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _WAIT_SECONDS
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.005)


def _failed(message: str, hint: str) -> Failure:
    return Failure(Code.DATABASE_UNAVAILABLE, message, hint)
