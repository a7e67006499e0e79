import sys
from pathlib import Path

from app.cli.shell import say
from app.core.text import counted
from app.features.packs.importing.convert import import_pack


def import_(file: Path, /, *, name: str | None = None, source: str | None = None) -> None:
    """Print a pack made from the PostgreSQL tools of MCP Toolbox or DBHub, and say what was left out.

    Args:
        file: A Toolbox tools.yaml or a DBHub dbhub.toml.
        name: The pack's name. Default: that of the source.
        source: Whose tools to take, if the file has several sources.
    """
    imported = import_pack(file, name, source)
    # A pack is UTF-8, whatever the terminal's encoding is.
    sys.stdout.buffer.write(imported.text.encode())
    sys.stdout.flush()
    done = f"Imported {counted(imported.tool_count, 'tool')}. Save the pack, and run `gatepost pack add TENANT FILE`."
    say("\n".join([*imported.notes, done]))
