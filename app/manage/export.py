"""What is stored, as a deployment file. In place of each secret it names a variable."""

import re
import zlib
from dataclasses import asdict

import orjson

from app.core.codec import Json
from app.core.model import Database, Limits, Upstream
from app.core.settings import is_secure
from app.features.packs.document import as_yaml
from app.features.packs.file import SHIPPED_NAMES, PackFile
from app.manage import packs, plan
from app.manage.operation import Manager
from app.manage.specs import MemberSpec, PackSpec
from app.postgres.driver.role_name import provisioned_name


async def export(manager: Manager) -> Json:
    shipped = [await packs.read(PackSpec(file=name)) for name in SHIPPED_NAMES]
    return {"tenants": {name: _tenant(stored, shipped) for name, stored in (await plan.load(manager)).items()}}


def _tenant(stored: plan.Stored, shipped: list[PackFile]) -> Json:
    tenant, usual = stored.tenant, asdict(Limits())
    parts = {
        "limits": {key: value for key, value in asdict(tenant.limits).items() if value != usual[key]},
        "writes": tenant.writes,
        "tasks": tenant.tasks,
        "suspended": tenant.suspended,
        "databases": {each.name: _database(tenant.name, each) for each in tenant.databases},
        "packs": [_pack(each, shipped) for each in tenant.packs],
        "upstreams": {each.name: _upstream(tenant.name, each) for each in tenant.upstreams},
        "members": {
            actor: _filled({key: each[key] for key in MemberSpec.model_fields})
            for actor, each in stored.members.items()
            if plan.is_declared(each)
        },
        "groups": {name: {"role": role} for name, role in stored.groups.items()},
    }
    return _filled(parts)


def _database(tenant: str, database: Database) -> Json:
    is_provisioned = bool(provisioned_name(database))
    parts = {
        "url": _variable(tenant, database.name, "admin_url" if is_provisioned else "url"),
        "provision": is_provisioned,
        "write_url": database.write_url and _variable(tenant, database.name, "write_url"),
        "schemas": list(database.schemas),
        "hide": list(database.hidden or ()),
        "allowed_functions": sorted(database.allowed_functions),
    }
    return _filled(parts)


def _pack(stored: str, shipped: list[PackFile]) -> str | Json:
    same = (file.label for file in shipped if packs.is_stored_as(file, stored))
    return next(same, None) or {"text": as_yaml(orjson.loads(stored))}


def _upstream(tenant: str, upstream: Upstream) -> Json:
    parts = {
        "url": _variable(tenant, upstream.name, "upstream_url"),  # Its path or query may be a credential.
        "headers": {name: _variable(tenant, upstream.name, "header", name) for name in upstream.headers},
        "tools": sorted(upstream.allowed_tools),
        "role": upstream.least_role,
        "timeout": upstream.timeout,
        "max_bytes": upstream.max_bytes,
        "allow_http": not is_secure(upstream.url),
    }
    return _filled(parts)


def _variable(*words: str) -> Json:
    """Tenant a-b's database c must not get the secret of tenant a's database b-c, or of tenant a_b's."""
    name = "_".join(re.sub(r"[^A-Z0-9]", "_", word.upper()) for word in words)
    is_plain = all(word.isalnum() for word in words[:2])
    suffix = "" if is_plain else f"_{zlib.crc32(' '.join(words).encode()):08X}"
    return {"env": f"GP_{name}{suffix}"}


def _filled(parts: Json) -> Json:
    return {key: value for key, value in parts.items() if value}
