"""Asking an upstream what it offers. An entry that would break a client's whole list is left out."""

import asyncio
import re
from contextlib import suppress
from typing import Any

import orjson
from mcp.shared.inbound import find_invalid_x_mcp_header
from mcp.shared.uri_template import UriTemplate
from mcp_types import METHOD_NOT_FOUND
from mcp_types.version import LATEST_HANDSHAKE_VERSION, LATEST_MODERN_VERSION

from app.aio.budget import offload
from app.core.codec import Json, dumps
from app.core.errors import Failure, ProtocolError
from app.core.feature import MAX_TOOL_NAME
from app.features.upstreams.link import Link
from app.features.upstreams.results import check_result, resource_prefix
from app.features.upstreams.session import Session

_SECONDS = 10
_MAX_ENTRIES = 2000
_MAX_PAGES = 200
_MAX_NOTES = 20
# Some servers list a tool only for a client that can answer it.
_EVERY_CAPABILITY: Json = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}}
_SECTIONS = {
    "tools": ("tools", "tools/list"),
    "prompts": ("prompts", "prompts/list"),
    "resources": ("resources", "resources/list"),
    "resourceTemplates": ("resources", "resources/templates/list"),
}


async def fetch_catalog(link: Link) -> str:
    session = Session(link, LATEST_MODERN_VERSION, None, _EVERY_CAPABILITY)
    try:
        async with asyncio.timeout(_SECONDS):
            about: Json = {}
            with suppress(Failure, ProtocolError):
                about = await session.request("server/discover", {})
            if LATEST_MODERN_VERSION not in str(about.get("supportedVersions")):
                session = Session(link, LATEST_HANDSHAKE_VERSION, None, _EVERY_CAPABILITY)
                about = await session.greeting()
            capabilities = about["capabilities"] if isinstance(about.get("capabilities"), dict) else {}
            catalog: Json = {"version": session.version, "completes": "completions" in capabilities, "left_out": []}
            catalog["has_resources"] = "resources" in capabilities
            for section, (capability, method) in _SECTIONS.items():
                entries = await _entries(session, method, section) if capability in capabilities else []
                await offload(_add, catalog, section, entries, link.upstream.name)
            return dumps(catalog)
    except TimeoutError:
        raise link.unavailable(f"did not list its tools within {_SECONDS} s") from None
    except ProtocolError as error:
        raise link.unavailable(f"refused to list its tools (JSON-RPC error {error.code})") from None
    finally:
        await session.close()


async def _entries(session: Session, method: str, section: str) -> list[Any]:
    upstream, size = session.link.upstream, 0
    allowed = upstream.allowed_tools if section == "tools" else None
    entries: list[Any] = []
    params: Json = {}
    for _ in range(_MAX_PAGES):
        try:
            page = await session.request(method, params)
        except ProtocolError as error:
            if error.code == METHOD_NOT_FOUND:  # A server with resources need not have templates.
                break
            raise
        if (size := size + len(orjson.dumps(page))) > upstream.max_bytes:
            raise session.link.unavailable(f"lists more {section} than fit its size limit")
        listed = page[section] if isinstance(page.get(section), list) else []
        entries += [each for each in listed if _name(each) in allowed] if allowed else listed
        if not page.get("nextCursor") or len(entries) > _MAX_ENTRIES:
            break
        params = {"cursor": page["nextCursor"]}
    return entries


def _add(catalog: Json, section: str, entries: list[Any], upstream: str) -> None:
    catalog[section], notes = [], []
    if len(entries) > _MAX_ENTRIES:
        notes.append(f"Only the first {_MAX_ENTRIES:,} {section} are offered.")
    for entry in entries[:_MAX_ENTRIES]:
        try:
            catalog[section].append(_checked(section, entry, upstream))
        except ValueError as error:
            reason = str(error) if type(error) is ValueError else "it does not follow the specification"
            notes.append(f"{_name(entry)[:80]!r} is left out: {reason}.")
    catalog["left_out"] += notes[:_MAX_NOTES]


def _name(entry: Any) -> str:
    return str(entry.get("name")) if isinstance(entry, dict) else ""


def _checked(section: str, entry: Any, upstream: str) -> Json:
    match entry:
        # Only the 2026 protocol allows an output that is not an object.
        case {"outputSchema": dict(schema)} if schema.get("type") != "object":
            del entry["outputSchema"]
    check_result(_SECTIONS[section][1], {section: [entry]})
    if section == "resourceTemplates":
        UriTemplate.parse(resource_prefix(upstream) + entry["uriTemplate"])
    if section == "resources" and "{" in entry["uri"]:
        raise ValueError("its URI holds a brace")
    if section == "tools":
        if not re.fullmatch(rf"[\w.-]{{1,{MAX_TOOL_NAME}}}", f"{upstream}_{entry['name']}", re.ASCII):
            raise ValueError(f"with its prefix, a name must be up to {MAX_TOOL_NAME} letters, digits and underscores")
        if (entry.pop("execution", None) or {}).get("taskSupport") == "required":
            raise ValueError("it runs only as an MCP task")
        if find_invalid_x_mcp_header(entry["inputSchema"]):
            raise ValueError("its x-mcp-header is not valid")
    return dict(entry)
