"""What may be a name. Letter case, outer spaces and the way an accent is encoded never tell two names apart."""

import re
import unicodedata

from app.core.errors import invalid

# The audit log keeps names in round brackets for itself. An address has one @, and nothing around it.
_NOT_ONE_NAME = re.compile(r"^[(]|^mailto:|[<>]|@.*[@,;\s\"()]|[,;\s\"()].*@")


def fold(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip().lower())


def check_name(kind: str, name: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,39}", fold(name)):
        raise invalid(
            f"{name[:60]!r} cannot name a {kind}.",
            "Use up to 40 letters, digits, hyphens and underscores, starting with a letter or digit.",
        )
    return fold(name)


def check_group(group: str) -> str:
    """Its letter case matters, as it does to the identity provider."""
    if not (0 < len(group.strip()) <= 500 and group.strip().isprintable()):
        raise invalid(f"{group[:60]!r} cannot name a group.", "Give it as the token's groups claim spells it.")
    return group.strip()


def check_actor(actor: str) -> str:
    if not (0 < len(fold(actor)) <= 254 and fold(actor).isprintable()):
        raise invalid(f"{actor[:60]!r} cannot name an actor.", "Use an email address or an agent's name.")
    if _NOT_ONE_NAME.search(fold(actor)):
        raise invalid(
            f"{actor[:60]!r} is not one plain name.",
            "Give one email address or agent's name, with no brackets or display name. Add each person separately.",
        )
    return fold(actor)
