"""What has to change for the stored deployment to match a wanted one. Planning changes nothing."""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple
from uuid import UUID

import orjson

from app.core.codec import Json
from app.core.dsn import parse_dsn
from app.core.errors import invalid
from app.core.model import Database, Tenant
from app.core.names import check_actor, check_group
from app.core.spec import Problem, collecting
from app.features.packs.file import PackFile
from app.features.packs.validation import validate_pack
from app.features.upstreams.checks import check_prefix
from app.manage import databases, groups, members, packs, tenants, upstreams
from app.manage.database_plan import as_tested, database_change
from app.manage.operation import Manager, changes_in
from app.manage.specs import (
    Application,
    Change,
    DatabaseChange,
    MemberSpec,
    PackSpec,
    Reference,
    TenantSettings,
    TenantSpec,
)
from app.postgres.provision import registration
from app.store import tenants as stored_tenants
from app.store.databases import shared_login

_NEW_MEMBER = {"role": "reader", "agent": False, "suspended": False}


class Step(NamedTuple):
    change: Change
    run: Callable[[], Awaitable[list[str] | None]]


class Stored(NamedTuple):
    tenant: Tenant
    members: dict[str, Json]
    """Also those that groups made."""
    groups: dict[str, str]


async def load(manager: Manager) -> dict[str, Stored]:
    """In a few queries, however many tenants there are."""
    people: defaultdict[str, dict[str, Json]] = defaultdict(dict)
    mapped: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for member in await members.listing(manager, None):
        people[member["tenant"]][member["actor"]] = member
    for group in await groups.listing(manager, None):
        mapped[group["tenant"]][group["group"]] = group["role"]
    loaded = await stored_tenants.load_all(manager.control)
    return {name: Stored(tenant, people[name], mapped[name]) for name, tenant in loaded.items()}


def is_declared(member: Json) -> bool:
    """As against made by a group, which a file leaves alone."""
    return member["origin"] in {"added", "invited"}


def settings_of(tenant: Tenant) -> Json:
    return asdict(tenant.limits) | {"writes": tenant.writes, "tasks": tenant.tasks, "suspended": tenant.suspended}


@dataclass
class Plan:
    manager: Manager
    asked: Application
    steps: list[Step] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    unread: list[Reference] = field(default_factory=list)
    """Secrets that were not given, so that the stored ones stay."""
    logins: dict[str, str] = field(default_factory=dict)
    _files: dict[tuple[str | None, ...], PackFile] = field(default_factory=dict)

    async def make(self) -> None:
        stored, wanted = await load(self.manager), self.asked.deployment.tenants
        for name, spec in wanted.items():
            await _TenantPlan(self, spec, stored.get(name) or Stored(Tenant(UUID(int=0), name), {}, {})).make()
        for name in (each for each in stored if self.asked.prune and each not in wanted):
            details = ["with its members, tokens, tasks and receipts"]
            change = Change(action="remove", kind="tenant", tenant=name, name=name, details=details)
            self.steps.append(Step(change, partial(tenants.remove, self.manager, name)))

    async def pack_file(self, spec: PackSpec) -> PackFile:
        if (key := (spec.file, spec.text, spec.database)) not in self._files:
            self._files[key] = await packs.read(spec)
        return self._files[key]


class _TenantPlan:
    def __init__(self, plan: Plan, spec: TenantSpec, stored: Stored) -> None:
        self._plan = plan
        self._spec = spec
        self._stored = stored
        self._name = stored.tenant.name
        self._prune = plan.asked.prune
        self._later = stored.tenant
        """As it will be once the steps so far have run."""

    async def make(self) -> None:
        self._settings()
        if await self._databases():
            await self._packs()
        self._upstreams()
        # Somebody who moves from a group to the list of members must not lose their tokens in between.
        await self._members()
        await self._groups()
        # The default goes last, since it cannot go while there are others.
        for old in reversed(self._stored.tenant.databases):
            if self._prune and old.name not in self._spec.databases:
                self._step("remove", "database", old.name, [], databases.remove, old.name)

    def _settings(self) -> None:
        before, spec = settings_of(self._stored.tenant), self._spec
        # Pruning never lifts a suspension.
        base = settings_of(Tenant(UUID(int=0), "", suspended=before["suspended"])) if self._prune else before
        given = spec.model_dump(include={"writes", "tasks", "suspended"}) | spec.limits.model_dump()
        changed = {key: base[key] if value is None else value for key, value in given.items()}
        changed = {key: value for key, value in changed.items() if value != before[key]}
        details = changes_in(before, changed)
        limits = {key: changed.pop(key) for key in asdict(self._later.limits) if key in changed}
        settings = TenantSettings.model_validate(changed | {"limits": limits})
        if not self._stored.tenant.id.int:
            self._step("add", "tenant", self._name, details, tenants.add, settings)
        elif details:
            self._step("change", "tenant", self._name, details, tenants.change, settings)

    async def _databases(self) -> bool:
        """Returns whether all of them work."""
        problems, owner = len(self._plan.problems), self._stored.tenant
        stored = {each.name: each for each in owner.databases}
        later: dict[str, Database] = {}
        for name, spec in self._spec.databases.items():
            with self._at("databases", name):
                old = stored.get(name)
                wanted, details = database_change(old, spec, prune=self._prune)
                if not later and owner.databases and name != owner.databases[0].name:
                    wanted.default = True
                    details.append(f"it becomes the default, in place of {owner.databases[0].name}")
                later[name] = as_tested(databases.changed(old, name, wanted), wanted)
                self._plan.unread += [each for each in (spec.url, spec.write_url) if isinstance(each, Reference)]
                if (details or not old) and databases.touches_connection(wanted):
                    await self._try_out(name, wanted)
                if details or not old:
                    self._step("change" if old else "add", "database", name, details, databases.put, name, wanted)
        kept = [] if self._prune else [each for each in owner.databases if each.name not in later]
        self._later = replace(self._later, databases=(*later.values(), *kept))
        return len(self._plan.problems) == problems

    async def _try_out(self, name: str, wanted: DatabaseChange) -> None:
        owner = self._stored.tenant
        database = databases.changed(next((each for each in owner.databases if each.name == name), None), name, wanted)
        options = wanted.model_dump(include={"provision", "hide", "unhide"})
        for login in await registration.try_out(self._plan.manager.control, owner, database, **options):
            # The address tells a server from its copy, which has the same logins.
            key = f"{login} {parse_dsn(database.url).host}:{parse_dsn(database.url).port}"
            if (other := self._plan.logins.setdefault(key, self._name)) != self._name:
                raise shared_login(other)

    async def _packs(self) -> None:
        stored = {orjson.loads(each)["name"]: each for each in self._stored.tenant.packs}
        files: dict[str, tuple[int, PackFile]] = {}
        for index, spec in enumerate(self._spec.packs):
            with self._at("packs", index):
                file = await self._plan.pack_file(spec)
                if files.setdefault(file.pack.name, (index, file))[0] != index:
                    raise invalid(f"The pack {file.pack.name} is given twice.", "Remove one.")
        later = dict(stored)
        for name in (each for each in stored if self._prune and each not in files):
            self._step("remove", "pack", name, [], packs.remove, name)
            del later[name]
        for name, (index, file) in files.items():
            with self._at("packs", index):
                is_same = name in stored and packs.is_stored_as(file, stored[name])
                if not is_same or _runs_on(file, self._later) != _runs_on(file, self._stored.tenant):
                    await validate_pack(file, replace(self._later, packs=tuple(later.values())))
                if not is_same:
                    later[name] = file.pack.stored()
                    run = partial(packs.put, self._plan.manager, [self._name], file)
                    self._add_step("change" if name in stored else "add", "pack", name, [], run)

    def _upstreams(self) -> None:
        stored = {each.name: each for each in self._stored.tenant.upstreams}
        for name in [each for each in stored if self._prune and each not in self._spec.upstreams]:
            self._step("remove", "upstream", name, [], upstreams.remove, name)
            del stored[name]
        for name, spec in self._spec.upstreams.items():
            with self._at("upstreams", name):
                old = stored.get(name)
                new = upstreams.changed(old, name, spec)
                check_prefix(name, [*stored, *self._spec.upstreams])
                self._plan.unread += [
                    each for each in (spec.url, *spec.headers.values()) if isinstance(each, Reference)
                ]
                details = upstreams.differences(old, new) if old else [f"for a {new.least_role} or above"]
                if details:
                    self._step("change" if old else "add", "upstream", name, details, upstreams.put, name, spec)

    async def _groups(self) -> None:
        stored, take_over = self._stored.groups, self._plan.asked.take_over
        for name, spec in sorted(self._spec.groups.items(), key=lambda each: each[1].role != "admin"):
            with self._at("groups", name):
                if stored.get(name) == spec.role:
                    continue
                details = [f"role {stored[name]} -> {spec.role}" if name in stored else spec.role]
                details += await self._issued_in_group(check_group(name))
                put = partial(groups.put, take_over=take_over)
                self._step("change" if name in stored else "add", "group", name, details, put, name, spec)
        for name in (each for each in stored if self._prune and each not in self._spec.groups):
            remove = partial(groups.remove, take_over=take_over)
            self._step("remove", "group", name, await self._issued_in_group(name), remove, name)

    async def _issued_in_group(self, group: str) -> list[str]:
        admins = await groups.admins(self._plan.manager, self._name, group) if group in self._stored.groups else []
        return [
            f"for {each}, {line}"
            for each in admins
            if each not in self._spec.members
            for line in await self._issued(each)
        ]

    async def _members(self) -> None:
        stored = {actor: each for actor, each in self._stored.members.items() if is_declared(each)}
        take_over = self._plan.asked.take_over
        for actor, spec in self._spec.members.items():
            with self._at("members", actor):
                old = stored.get(actor)
                # A role that is left out is a reader's, so that dropping that line takes the rights away.
                wanted = MemberSpec(role=spec.role or "reader", agent=spec.agent, suspended=spec.suspended)
                details = changes_in(old or _NEW_MEMBER, wanted.model_dump(exclude_none=True))
                if not old:
                    check_actor(actor)
                    details = [key if value is True else value for key, value in wanted if value]
                if details:
                    details += await self._issued(actor) if members.ends_authority(wanted) else []
                    put = partial(members.put, take_over=take_over)
                    self._step("change" if old else "add", "member", actor, details, put, actor, wanted)
        for actor in (each for each in stored if self._prune and each not in self._spec.members):
            if stored[actor]["suspended"] and self._spec.groups:
                continue  # A group could let them in again, no longer suspended.
            remove = partial(members.remove, take_over=take_over)
            self._step("remove", "member", actor, await self._issued(actor), remove, actor)

    async def _issued(self, actor: str) -> list[str]:
        if self._stored.members.get(actor, _NEW_MEMBER)["role"] != "admin":
            return []
        issued = await members.issued_by(self._plan.manager, self._name, actor)
        verb = "takes over" if self._plan.asked.take_over else "stops"
        return [f"this {verb} {members.described(issued)}"] if issued else []

    def _step(self, action: str, kind: str, name: str, details: list[str], operation: Any, *arguments: object) -> None:
        self._add_step(action, kind, name, details, partial(operation, self._plan.manager, self._name, *arguments))

    def _add_step(self, action: str, kind: str, name: str, details: list[str], run: Any) -> None:
        fields = {"action": action, "kind": kind, "tenant": self._name, "name": name, "details": details}
        self._plan.steps.append(Step(Change.model_validate(fields), run))

    def _at(self, *place: str | int) -> AbstractContextManager[None]:
        return collecting(self._plan.problems, ("tenants", self._name, *place))


def _runs_on(file: PackFile, tenant: Tenant) -> str | None:
    return next((each.name for each in tenant.databases if file.pack.database in {None, each.name}), None)
