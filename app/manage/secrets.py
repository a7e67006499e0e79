"""Secrets in a spec. A reference that gets this far could not be read, and a gateway never tries."""

from app.core.errors import invalid
from app.manage.specs import Reference, Secret


def given_or_kept(given: Secret | None, stored: str | None) -> str | None:
    if isinstance(given, Reference) and stored is None:
        raise invalid(f"The secret in {given} is needed, and is missing or empty.", "Set it, and try again.")
    return given if isinstance(given, str) else stored
