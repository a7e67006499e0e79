"""What a tenant's packs offer."""

from collections.abc import Iterator, Sequence

from app.core.feature import Offering
from app.core.model import Tenant
from app.features.packs.definition import Pack
from app.features.packs.statements import PackTarget
from app.features.packs.texts import DeclaredPrompt, DeclaredResource
from app.features.packs.tools import DeclaredTool
from app.postgres.source import Sources


class PackFeature:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources

    def offer(self, tenant: Tenant) -> Sequence[Offering]:
        return [each for stored in tenant.packs for each in self._offer(Pack.model_validate_json(stored), tenant)]

    def _offer(self, pack: Pack, tenant: Tenant) -> Iterator[Offering]:
        if not any(pack.database in {None, database.name} for database in tenant.databases):
            return
        target = PackTarget.of(pack, tenant, self._sources)
        for spec in pack.tools:
            tool = DeclaredTool(spec, target)
            if not tool.sql.writes or tenant.can_write(target.database):
                yield tool.offering()
        yield from (DeclaredResource(spec, target).offering() for spec in pack.resources)
        yield from (DeclaredPrompt(spec, target).offering() for spec in pack.prompts)
