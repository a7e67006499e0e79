import asyncio
from pathlib import Path

from app.core.errors import invalid
from app.core.log import configure_logging, log
from app.core.names import fold
from app.core.settings import is_secure
from app.crypto.signing import upstream_audience
from app.cursor.places import OwnMachine, SharedMachine
from app.cursor.runner import Runner
from app.cursor.server import serve_http, serve_stdio
from app.cursor.settings import CursorSettings
from app.server.listening import listen


def cursor(
    *,
    http: bool = False,
    tenant: str | None = None,
    gateway: str | None = None,
    root: list[Path] | None = None,
    name: str = "cursor",
    share: list[Path] | None = None,
    host: str = "127.0.0.1",
    port: int = 8100,
    allow_http: bool = False,
    container_is_boundary: bool = False,
) -> None:
    """Serve Cursor's cursor-agent as MCP tools: over stdio, or with --http as one tenant's upstream.

    Args:
        http: Serve HTTP, and accept only the gateway's assertions. Needs --tenant, --gateway and --root.
        tenant: The tenant whose members may run the agent.
        gateway: The gateway's address, where its keys are published.
        root: A folder under which workspaces may lie. Can be repeated. The first is the default workspace.
        name: The name under which this is attached with `gatepost upstream add`.
        share: Another folder that runs may read, such as a toolchain. Can be repeated.
        host: The address to listen on.
        port: The port to listen on.
        allow_http: Allow an http:// gateway that is not on loopback.
        container_is_boundary: Run without bubblewrap, because a container holds nothing but this server.
    """
    configure_logging("info")
    settings = CursorSettings.load()
    if not http:
        if tenant or gateway or root or share:
            raise invalid("Those options confine nothing over stdio.", "Add --http, or leave them out.")
        return asyncio.run(serve_stdio(Runner(settings, OwnMachine(settings.state_dir))))

    if not (tenant and gateway and root):
        raise invalid("--http needs --tenant, --gateway and --root.", "See `gatepost cursor --help`.")
    if not is_secure(gateway, allow_http=allow_http):
        raise invalid("--gateway must be an https:// address.", "On a private network, pass --allow-http.")
    runner = Runner(settings, SharedMachine(settings.state_dir, root, share or (), not container_is_boundary))
    listener = listen(host, port)
    log.info("listening", url=f"http://{host}:{port}/mcp")
    audience = upstream_audience(fold(tenant), fold(name))
    return asyncio.run(serve_http(runner, listener, gateway, audience))
