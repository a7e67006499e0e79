import asyncio
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from typing import Annotated

from cyclopts import Parameter, validators

from app.core.clients import configuration
from app.core.log import configure_logging, log
from app.core.settings import Settings
from app.manage import keys, operators
from app.manage.operation import Manager
from app.manage.principal import Principal
from app.server import run
from app.server.demo import tenants as demo_tenants
from app.server.listening import listen
from app.server.storage import ready_control, with_storage


def serve(
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    workers: Annotated[int, Parameter(validator=validators.Number(gte=1))] = 1,
    demo: bool = False,
) -> None:
    """Run the gateway. With no GATEPOST_DATABASE_URL, it starts a private PostgreSQL.

    Args:
        host: The address to listen on.
        port: The port to listen on.
        workers: How many processes serve requests.
        demo: Add two tenants with synthetic data, and print a token for each.
    """
    # uvicorn raises the signal again once it has drained. This turns it into an orderly exit.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with ExitStack() as stack:
        listener = stack.enter_context(listen(host, port))
        with ThreadPoolExecutor() as background:
            # Importing the MCP SDK takes about as long as creating the private PostgreSQL.
            application = background.submit(import_module, "app.server.application")
            settings = stack.enter_context(with_storage(Settings.load()))
        configure_logging(settings.log_level)
        if settings.otel_endpoint:
            application.result().telemetry.require_exporter()

        local_host = "127.0.0.1" if host in {"0.0.0.0", "::"} else f"[{host}]" if ":" in host else host
        base_url = settings.public_url or f"http://{local_host}:{listener.getsockname()[1]}"
        asyncio.run(_prepare(settings, base_url, demo=demo))
        log.info("listening", url=f"{base_url}/mcp")
        run.run(partial(application.result().Gatepost, settings), listener, workers)


async def _prepare(settings: Settings, base_url: str, *, demo: bool) -> None:
    async with ready_control(settings) as control:
        manager = Manager(control, Principal.at_command_line())
        await keys.ensure(manager)
        if demo:
            tokens = await demo_tenants.set_up(manager)
            _print_demo(f"{base_url}/mcp", tokens, await operators.console_link(manager, base_url))


def _print_demo(url: str, tokens: dict[str, str], console_link: str) -> None:
    first = next(iter(tokens.values()))
    sections = [
        f"Gatepost is running at {url} with two tenants. All of their data is synthetic.",
        "\n".join(f"  {tenant:<12} {token}" for tenant, token in tokens.items()),
        "Sign in to the console with one of those tokens, or once as its operator with this link:",
        f"  {console_link}",
        "For Cursor, set MCP_TOKEN to one of those tokens, and put this in ~/.cursor/mcp.json:",
        configuration("cursor", url),
        "Or try it now:",
        configuration("curl", url, first, "select state, count(*) from listings group by 1 order by 2 desc limit 3"),
    ]
    print("\n\n".join(sections), end="\n\n", flush=True)
