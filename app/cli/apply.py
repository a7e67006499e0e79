import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from app.cli.remote import Gateway
from app.cli.shell import AsJson, TakeOver, Yes, confirm, managing, say
from app.core.errors import Failure, invalid
from app.core.spec import Problem
from app.core.text import counted, visible
from app.features.packs.document import as_yaml
from app.manage import apply as applying
from app.manage import export as exporting
from app.manage.file import DeploymentFile
from app.manage.specs import Application, Applied, Change, Deployment

GatewayUrl = Annotated[
    str | None,
    Parameter(name="--gateway", help="Use this gateway's API, with the token in GATEPOST_OPERATOR_TOKEN or on stdin."),
]


async def apply(
    file: Path | None = None,
    /,
    *,
    dry_run: bool = False,
    prune: bool = False,
    take_over: TakeOver = False,
    yes: Yes = False,
    as_json: AsJson = False,
    gateway: GatewayUrl = None,
    schema: bool = False,
) -> None:
    """Make the deployment match a file. It checks everything and shows its plan first.

    Args:
        file: A deployment, in YAML or JSON.
        dry_run: Only show the plan.
        prune: Remove what the file does not have, and reset the settings that it leaves out.
        schema: Print the JSON Schema of such a file, for editors.
    """
    if schema:
        print(json.dumps(Deployment.model_json_schema(), indent=2))
        return
    if not file:
        raise invalid("No file was given.", "Name one. `gatepost export` prints one for what is stored.")
    source = DeploymentFile(file)
    asked = Application(deployment=source.deployment, dry_run=True, prune=prune, take_over=take_over)
    async with _applier(gateway) as run:
        with _explained(source):
            applied = await run(asked)
            for change in applied.changes:
                print(change.model_dump_json() if as_json else visible(str(change)), flush=True)
            if applied.changes and not dry_run:
                confirm(f"Make {counted(len(applied.changes), 'change')}?", yes=yes)
                applied = await run(asked.model_copy(update={"dry_run": False, "approved": applied.changes}))
    count = counted(len(applied.changes), "change")
    ending = f"{count} to make." if dry_run else f"Made {count}."
    say("\n".join(map(visible, [*applied.notes, ending if applied.changes else "Nothing to change."])))


async def export(*, gateway: GatewayUrl = None) -> None:
    """Print a deployment file that describes what is stored. It names a variable in place of each secret."""
    if gateway:
        exported = await Gateway(gateway).call("GET", "/export")
    else:
        async with managing() as manager:
            exported = await exporting.export(manager)
    print(as_yaml(exported), end="")


@asynccontextmanager
async def _applier(url: str | None) -> AsyncIterator[Callable[[Application], Awaitable[Applied]]]:
    if url:
        yield partial(_apply_at, Gateway(url))
    else:
        async with managing() as manager:
            yield partial(applying.apply, manager)


async def _apply_at(gateway: Gateway, asked: Application) -> Applied:
    return Applied.model_validate(
        await gateway.call("POST", "/apply", asked.model_dump(mode="json", exclude_none=True))
    )


@contextmanager
def _explained(source: DeploymentFile) -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        if problems := failure.details.get("problems"):
            raise source.refusal(Problem(tuple(each["place"]), each["message"]) for each in problems) from None
        for change in failure.details.get("done", ()):
            say(visible(f"Done: {Change.model_validate(change)}"))
        raise
