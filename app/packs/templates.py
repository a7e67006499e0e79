"""Sandboxed text templates. Rows and arguments are data to a template, never part of it."""

from functools import cached_property

from jinja2 import StrictUndefined, Template, TemplateError, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from app.core.codec import Json
from app.core.errors import Code, Failure


class _Sandbox(ImmutableSandboxedEnvironment):
    def getattr(self, obj: object, attribute: str) -> object:
        """`row.items` means the column of that name, not the method."""
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)


_SANDBOX = _Sandbox(
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: "NULL" if value is None else value,
)
_SANDBOX.globals.clear()


def variables_in(source: str) -> set[str]:
    """Raises TemplateSyntaxError."""
    return meta.find_undeclared_variables(_SANDBOX.parse(source))


class TextTemplate:
    def __init__(self, source: str) -> None:
        self._source = source

    @cached_property
    def _compiled(self) -> Template:
        return _SANDBOX.from_string(self._source)

    def render(self, variables: Json, max_bytes: int) -> str:
        pieces, size = [], 0
        try:
            for piece in self._compiled.generate(variables):
                pieces.append(piece)
                if (size := size + len(piece.encode())) > max_bytes:
                    raise Failure(Code.TOO_LARGE, f"The text is over {max_bytes:,} bytes.", "Ask for less.")
        except (TemplateError, ArithmeticError, LookupError, TypeError, ValueError, RecursionError) as error:
            hint = "Ask an operator to fix the pack."
            raise Failure(Code.INVALID_ARGUMENTS, f"The template failed: {str(error)[:300]}.", hint) from None
        return "".join(pieces).strip()
