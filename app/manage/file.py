"""Reading a deployment file, with the secrets and packs that it points to."""

import os
from collections.abc import Iterable
from pathlib import Path

from pydantic import ValidationError

from app.core.errors import Failure, invalid
from app.core.spec import Problem, collecting, problems_in, refusal_of
from app.features.packs.document import Document, Unreadable
from app.features.packs.file import SHIPPED_NAMES, read_pack
from app.manage.specs import Deployment, Reference, Secret, TenantSpec

MAX_BYTES = 10_000_000
_SECRET_BYTES = 64_000


class DeploymentFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            with path.open("rb") as stream:
                self._document = Document(stream.read(MAX_BYTES + 1), "deployment", MAX_BYTES, exact_keys_in="groups")
            self.deployment = Deployment.model_validate(self._document.value)
        except OSError as error:
            raise invalid(f"{path} cannot be read: {error.strerror}.", "Give a deployment file.") from None
        except Unreadable as error:
            raise refusal_of("The file", [f"{path}:{error.line}: {error}"]) from None
        except ValidationError as error:
            raise self.refusal(problems_in(error, "A deployment")) from None
        self._problems: list[Problem] = []
        for name, tenant in self.deployment.tenants.items():
            self._fill_in(name, tenant)
        if self._problems:
            raise self.refusal(self._problems)

    def refusal(self, problems: Iterable[Problem]) -> Failure:
        lines = sorted((self._document.line(each.place), each.message) for each in problems)
        return refusal_of("The file", [f"{self._path}:{line}: {message}" for line, message in lines])

    def _fill_in(self, name: str, tenant: TenantSpec) -> None:
        for key, database in tenant.databases.items():
            with collecting(self._problems, ("tenants", name, "databases", key)):
                database.url = database.url and self._secret(database.url)
                database.write_url = database.write_url and self._secret(database.write_url)
        for key, upstream in tenant.upstreams.items():
            with collecting(self._problems, ("tenants", name, "upstreams", key)):
                upstream.url = self._secret(upstream.url)
                upstream.headers = {header: self._secret(value) for header, value in upstream.headers.items()}
        for index, pack in enumerate(tenant.packs):
            with collecting(self._problems, ("tenants", name, "packs", index)):
                if pack.file and not pack.text:
                    pack.text = self._pack_text(pack.file)

    def _pack_text(self, name: str) -> str | None:
        """None for one that comes with Gatepost, which a thousand tenants may share."""
        is_shipped = name in SHIPPED_NAMES and not (self._path.parent / name).is_file()
        return None if is_shipped else _text(read_pack(name, self._path.parent))

    def _secret(self, secret: Secret) -> Secret:
        """One that is missing or empty stays a reference."""
        if not isinstance(secret, Reference):
            return secret
        if secret.env:
            return _text(os.fsencode(os.environ.get(secret.env, ""))).strip() or secret
        try:
            with (self._path.parent / str(secret.file)).open("rb") as stream:
                return _text(stream.read(_SECRET_BYTES)).strip() or secret
        except FileNotFoundError:
            return secret
        except OSError as error:
            raise invalid(f"{secret.file} cannot be read: {error.strerror}.", "Give a file that holds it.") from None


def _text(content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeError:
        raise invalid("This points to something that is not UTF-8 text.", "Save it as UTF-8.") from None
