"""Opening a port, on any platform."""

import os
import socket

from app.core.errors import invalid


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except (OSError, OverflowError) as error:
        reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno and error.errno > 0 else error
        raise invalid(f"Cannot listen on {host}:{port}: {reason}.", "Choose another with --host or --port.") from None
