from contextlib import AsyncExitStack
from typing import Annotated

from cyclopts import App, Parameter, validators
from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

from app.cli.secrets import MayBeDash, given_or_read
from app.cli.shell import managing, say
from app.core.dsn import parse_dsn
from app.server.demo import data
from app.server.demo.tenants import REALTY, owner_dsn
from app.store.login import log_in

commands = App(name="demo", help="Load the demo's full data set.")

Count = Annotated[int, Parameter(validator=validators.Number(gte=1, lte=100_000_000))]


@commands.command
async def listings(*, rows: Count = data.FULL_SET, seed: Count = 1, url: MayBeDash | None = None) -> None:
    """Generate synthetic home listings for the real-estate pack.

    Args:
        rows: How many listings.
        seed: The same seed gives the same listings.
        url: The database to fill. Default: that of the tenant demo-realty. `-` reads it from stdin.
    """
    async with AsyncExitStack() as stack:
        if url:
            dsn = parse_dsn(given_or_read(url, "URL"))
        else:
            dsn = await owner_dsn((await stack.enter_async_context(managing())).control, REALTY)
        owner = await log_in(dsn)
        stack.push_async_callback(owner.close)
        columns = *Progress.get_default_columns()[:3], TimeElapsedColumn()
        bar = stack.enter_context(Progress(*columns, console=Console(stderr=True)))
        # Indexing takes about as long as generating.
        task = bar.add_task("Generating", total=2 * rows)

        def report(done: int) -> None:
            bar.update(task, completed=done, description="Generating" if done < rows else "Indexing")

        await data.load_listings(owner, rows, seed, report)
        bar.update(task, completed=2 * rows, description="Done")
    say(f"Loaded {rows:,} synthetic listings.")
