"""The base of models for what people write, and their mistakes in plain words."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from app.core.errors import Code, Failure, invalid
from app.core.text import counted

S = TypeVar("S", bound="Spec")
Place = tuple[str | int, ...]
Folded = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Text = Annotated[str, Field(min_length=1)]

_MAX_PROBLEMS = 50
_ADVICE = {
    "missing": "is missing. Add it",
    "extra_forbidden": "is not a key here. Check its spelling and indentation",
    "model_type": "must be keys with values, such as `name: orders`",
    "dict_type": "must be keys with values, and not a list or a word",
    "string_unicode": "is not valid UTF-8 text. Type it again",
    "string_too_short": "is empty. Fill it in",
    "string_pattern_mismatch": "is not a valid name. Start with a letter, and use letters, digits and underscores",
}
# Where a value may be of several types, pydantic adds each one's name to the place.
_ALTERNATIVES = frozenset({"int", "float", "str", "constrained-str", "[key]"})


class Spec(BaseModel):
    model_config = ConfigDict(
        extra="forbid", str_strip_whitespace=True, use_attribute_docstrings=True, allow_inf_nan=False
    )

    @model_validator(mode="before")
    @classmethod
    def _skip_empty_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return {} if given is None else given
        return {key: value for key, value in given.items() if value is not None or key == "default"}


class Problem(NamedTuple):
    place: Place
    message: str
    lines_in: int = 0


def problems_in(error: ValidationError, whole: str) -> list[Problem]:
    """They never repeat a value, which could be a secret. `whole` is what to call the outermost one."""
    problems = []
    for each in error.errors():
        if each["loc"][-1:] in {("str",), ("constrained-str",)} and isinstance(each["input"], dict):
            continue  # The other alternative's problem says more.
        place = tuple(part for part in each["loc"] if part not in _ALTERNATIVES and not str(part).endswith(")]"))
        key = next((part for part in reversed(place) if isinstance(part, str)), whole)[:60]
        advice = _ADVICE.get(each["type"])
        message = f"{key} {advice}." if advice else f"{key}: {each['msg'].removeprefix('Value error, ')}."
        problems.append(Problem(place, message))
    return problems


def refusal_of(what: str, lines: Sequence[str], whose: str = "", **details: Any) -> Failure:
    heading = f"{what} has {counted(len(lines), 'problem')}{whose}, and nothing was changed."
    return Failure(Code.INVALID_ARGUMENTS, heading, "".join(f"\n{line}" for line in lines[:_MAX_PROBLEMS]), **details)


def refusal(problems: Sequence[Problem]) -> Failure:
    """Whoever has the text that they are about can put each on its line."""
    lines = [f"{'.'.join(map(str, each.place))[:200] or 'body'}: {each.message}" for each in problems]
    listed = [{"place": each.place, "message": each.message} for each in problems[:_MAX_PROBLEMS]]
    return refusal_of("The request", lines, problems=listed)


@contextmanager
def collecting(problems: list[Problem], place: Place) -> Iterator[None]:
    """A failure in the block becomes a problem at that place, and the check goes on."""
    try:
        yield
    except Failure as failure:
        problems.append(Problem(place, str(failure)))


def checked(model: type[S], **values: object) -> S:
    """For a command's options or a form's fields."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise invalid(problems_in(error, "It")[0].message, "Nothing was changed.") from None
