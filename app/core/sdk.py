"""Parts of the MCP SDK, imported when first used. Importing any of them loads all of it, and doubles start-up time."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mcp.shared import inbound, subscriptions, uri_template

__all__ = ["inbound", "subscriptions", "uri_template"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(name)
    globals()[name] = import_module(f"mcp.shared.{name}")
    return globals()[name]
