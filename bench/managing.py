"""Setting a gateway up through the operations that its commands call, which is much quicker than running them."""

from app.manage import databases
from app.manage.operation import Manager
from app.manage.principal import Principal
from app.manage.specs import DatabaseChange
from app.store.control import Control


def as_operator(control: Control) -> Manager:
    return Manager(control, Principal("bench"))


async def add_database(
    control: Control, tenant: str, url: str, write_url: str | None = None, *, provision: bool = False
) -> None:
    await databases.put(
        as_operator(control), tenant, "main", DatabaseChange(url=url, write_url=write_url, provision=provision)
    )
