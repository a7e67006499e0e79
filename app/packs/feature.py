"""What a tenant's packs offer."""

from collections.abc import Iterator, Sequence

from app.core.model import Tenant
from app.core.offer import Offering
from app.packs.definition import Pack
from app.packs.statements import Site
from app.packs.texts import DeclaredPrompt, DeclaredResource
from app.packs.tools import DeclaredTool
from app.tenantdb.source import Sources


class PackFeature:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources

    def offer(self, tenant: Tenant) -> Sequence[Offering]:
        return [each for stored in tenant.packs for each in self._offer(Pack.model_validate_json(stored), tenant)]

    def _offer(self, pack: Pack, tenant: Tenant) -> Iterator[Offering]:
        if not any(pack.database in {None, database.name} for database in tenant.databases):
            return
        site = Site.of(pack, tenant, self._sources)
        for spec in pack.tools:
            tool = DeclaredTool(spec, site)
            if not tool.sql.writes or tenant.can_write(site.database):
                yield tool.offering()
        yield from (DeclaredResource(spec, site).offering() for spec in pack.resources)
        yield from (DeclaredPrompt(spec, site).offering() for spec in pack.prompts)
