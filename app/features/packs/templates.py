"""Sandboxed text templates. Rows and arguments are data to a template, never part of it."""

import time
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from functools import cached_property
from typing import Any

from jinja2 import StrictUndefined, Template, TemplateError, meta, nodes, pass_context
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from app.core.codec import Json
from app.core.errors import Code, Failure

_MAX_REPEATED = 100_000
_MAX_POWER_BITS = 10_000
_MAX_CPU_SECONDS = 1

_deadline: ContextVar[float] = ContextVar("deadline")


def _check_time() -> None:
    """A template can repeat itself only by a loop or a call, and both come here."""
    if time.thread_time() > _deadline.get():
        hint = "Ask for less, or ask an operator to simplify the pack's template."
        raise Failure(Code.TIMEOUT, f"The template ran for more than {_MAX_CPU_SECONDS} s.", hint)


def _timed(items: Iterable[object]) -> Iterator[object]:
    for item in items:
        _check_time()
        yield item


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        """In `"#" * row.total` the size comes from a tenant, and the memory is everyone's."""
        match operator, left, right:
            case "**", int(), int() if left.bit_length() * right > _MAX_POWER_BITS:
                raise OverflowError("a power is too large")
            case ("*", str() | [*_] as items, int(times)) | ("*", int(times), str() | [*_] as items):
                if len(items) * times > _MAX_REPEATED:
                    raise OverflowError(f"a repetition is longer than {_MAX_REPEATED:,}")
        return super().call_binop(context, operator, left, right)

    def call(self, context: Context, function: Any, /, *arguments: Any, **named: Any) -> Any:
        _check_time()
        return super().call(context, function, *arguments, **named)

    def getattr(self, obj: object, attribute: str) -> object:
        """`row.items` means the column of that name, not the method."""
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)


_SANDBOX = _Sandbox(
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    # With an optimizer, or a `finalize` that needs no context, merely checking a template evaluates its constants.
    optimized=False,
    finalize=pass_context(lambda _, value: "NULL" if value is None else value),
)
_SANDBOX.globals.clear()
_SANDBOX.filters["_timed"] = _timed


def variables_in(source: str) -> set[str]:
    """Raises TemplateSyntaxError."""
    tracker = meta.TrackingCodeGenerator(_SANDBOX)
    tracker.optimizer = None  # It ignores the environment's choice.
    tracker.visit(_SANDBOX.parse(source))
    return tracker.undeclared_identifiers


class TextTemplate:
    def __init__(self, source: str) -> None:
        self._source = source

    @cached_property
    def _compiled(self) -> Template:
        tree = _SANDBOX.parse(self._source)
        for loop in list(tree.find_all(nodes.For)):
            loop.iter = nodes.Filter(loop.iter, "_timed", [], [], None, None, lineno=loop.lineno)
        return _SANDBOX.from_string(tree)

    def render(self, variables: Json, max_bytes: int) -> str:
        pieces, size = [], 0
        _deadline.set(time.thread_time() + _MAX_CPU_SECONDS)
        try:
            for piece in self._compiled.generate(variables):
                pieces.append(piece)
                if (size := size + len(piece.encode())) > max_bytes:
                    raise Failure(Code.TOO_LARGE, f"The text is over {max_bytes:,} bytes.", "Ask for less.")
        except (TemplateError, ArithmeticError, LookupError, TypeError, ValueError, RecursionError) as error:
            hint = "Ask an operator to fix the pack."
            raise Failure(Code.INVALID_ARGUMENTS, f"The template failed: {str(error)[:300]}.", hint) from None
        return "".join(pieces).strip()
