"""Values as a person reads them."""

from collections.abc import Sequence

from app.core.codec import dumps


def as_text(value: object) -> str:
    return value if isinstance(value, str) else dumps(value)


def counted(number: int, one: str, many: str = "") -> str:
    """`many` is for a plural that takes more than an s."""
    return f"{number} {one if number == 1 else many or one + 's'}"


def visible(text: str, keep: str = "") -> str:
    """Spells out the characters that could drive a terminal, or hide or reorder part of a statement."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char in keep else ascii(char)[1:-1] for char in text)


def some(names: Sequence[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
