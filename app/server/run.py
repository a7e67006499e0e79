"""Runs the app under uvicorn, in one process or several."""

import multiprocessing
import os
import resource
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import uvicorn
from prometheus_client.multiprocess import mark_process_dead
from starlette.types import ASGIApp
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from app.core.log import configure_logging, log
from app.server.http_connection import http_connection
from app.transport.channel import DRAIN_SECONDS

# A call is cut off with an answer of its own first.
SHUTDOWN_SECONDS = DRAIN_SECONDS + 5
# Longer than a load balancer's usual 60 s, so that it is never the gateway that closes an idle connection.
_KEEP_ALIVE_SECONDS = 75


class _Supervisor(Multiprocess):
    def keep_subprocess_alive(self) -> None:
        before = list(self.processes)
        super().keep_subprocess_alive()
        for worker in before:
            if worker not in self.processes:
                log.error("worker died", pid=worker.pid, exit_code=worker.exitcode)
                # Its gauges would otherwise stay in every sum.
                mark_process_dead(worker.pid)  # type: ignore[no-untyped-call]

    def terminate_all(self) -> None:
        # While this copy is open, new connections queue unanswered, and a proxy does not try another replica.
        for listener in self.sockets:
            listener.close()
        super().terminate_all()


def _as_worker(make_app: Callable[[], ASGIApp]) -> ASGIApp:
    """A worker that outlived a killed supervisor would hold the port against its replacement."""

    def stop_with_supervisor() -> None:
        if supervisor := multiprocessing.parent_process():
            supervisor.join()
            os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_with_supervisor, daemon=True).start()
    return make_app()


def run(make_app: Callable[[], ASGIApp], listener: socket.socket, workers: int = 1) -> None:
    """With several workers, `make_app` must be picklable."""
    # Each open stream holds a file descriptor.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    config = uvicorn.Config(
        make_app if workers == 1 else partial(_as_worker, make_app),
        factory=True,
        workers=workers,
        lifespan="on",
        http=http_connection,  # type: ignore[arg-type]
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        timeout_worker_healthcheck=30,
    )
    if workers == 1:
        uvicorn.Server(config).run([listener])
        return
    with tempfile.TemporaryDirectory(prefix="gatepost-metrics-") as shared_metrics:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = shared_metrics
        configure_logging("warning")
        supervisor = _Supervisor(config, [listener])
        supervisor.run()
    if any(worker.exitcode == STARTUP_FAILURE for worker in supervisor.processes):
        sys.exit(STARTUP_FAILURE)
