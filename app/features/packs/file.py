"""A pack file, and everything that can be found wrong with it without a database."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple, Self

from jinja2 import TemplateSyntaxError
from pydantic import ValidationError

from app.core import sdk
from app.core.errors import Code, Failure, invalid
from app.core.feature import BUILT_IN_SCHEMES, BUILT_IN_TOOLS
from app.core.parameters import Parameter
from app.core.spec import Place, Problem, problems_in, refusal_of
from app.core.text import counted
from app.features.packs.definition import Offered, Pack, PromptSpec, ResourceSpec, ToolSpec
from app.features.packs.document import MAX_BYTES, Document, Unreadable
from app.features.packs.statements import TYPED_SO_FAR, guarded_anywhere
from app.features.packs.templates import variables_in
from app.postgres.guard.parameters import check_keys_vary
from app.postgres.guard.read_guard import DATA_CHANGES, check_read

SHIPPED = files(__package__) / "shipped"
SHIPPED_NAMES = tuple(sorted(each.name.removesuffix(".yaml") for each in SHIPPED.iterdir()))


class Sql(NamedTuple):
    place: Place
    text: str
    parameters: Sequence[Parameter]
    owner: Offered

    def problem(self, failure: Failure) -> Problem:
        lines_in = self.text[: failure.details.get("position") or 0].count("\n")
        return Problem(self.place, f"{self.owner.name}: {failure.message.rstrip('.')}. {failure.hint}", lines_in)


class PackFile:
    def __init__(self, label: str, content: bytes, database: str | None = None) -> None:
        """With `database`, it is a copy for that one."""
        self.label = label
        try:
            self._document = Document(content)
            self.pack = Pack.model_validate(self._document.value)
            if database:
                self.pack = Pack.model_validate(self.pack.for_database(database))
        except Unreadable as error:
            raise refusal_of("The pack", [f"{label}:{error.line}: {error}"]) from None
        except ValidationError as error:
            raise self.refusal(problems_in(error, "A pack")) from None
        if problems := list(_inconsistencies(self.pack)):
            raise self.refusal(problems)
        if problems := [problem for sql in self.statements() for problem in _misfits(sql)]:
            raise self.refusal(problems)

    @classmethod
    def open(cls, name: str, database: str | None = None) -> Self:
        return cls(name, read_pack(name), database)

    def statements(self) -> Iterator[Sql]:
        for place, entry in self.pack.entries():
            parameters = {each.name: each.parameter for each in entry.parameters}
            if isinstance(entry, ToolSpec | ResourceSpec):
                yield Sql((*place, "statement"), entry.statement, list(parameters.values()), entry)
            if isinstance(entry, ResourceSpec) and entry.listing:
                yield Sql((*place, "listing"), entry.listing, (), entry)
            for index, query in enumerate(entry.queries if isinstance(entry, PromptSpec) else ()):
                used = [parameters[name] for name in query.parameters]
                yield Sql((*place, "queries", index, "statement"), query.statement, used, entry)
            for index, each in enumerate(entry.parameters):
                if each.complete:
                    yield Sql((*place, "parameters", index, "complete"), each.complete, [TYPED_SO_FAR], entry)

    def refusal(self, problems: Iterable[Problem], tenant_name: str | None = None) -> Failure:
        lines = sorted((self._document.line(place) + lines_in, message) for place, message, lines_in in problems)
        whose = f" for {tenant_name}" if tenant_name else ""
        return refusal_of("The pack", [f"{self.label}:{line}: {message}" for line, message in lines], whose)


def read_pack(name: str, folder: Path = Path()) -> bytes:
    """By its path, or the name of a pack that comes with Gatepost."""
    if "\0" in name:
        raise invalid("A path cannot hold a NUL character.", "Remove it.")
    shipped, path = SHIPPED / f"{name}.yaml", folder / name
    try:
        with (shipped if name in SHIPPED_NAMES and not path.is_file() else path).open("rb") as stream:
            return stream.read(MAX_BYTES + 1)
    except OSError as error:
        names = ", ".join(SHIPPED_NAMES)
        raise invalid(f"{name} cannot be read: {error.strerror}.", f"Give a file, or one of: {names}.") from None


def public_name(place: Place, entry: Offered) -> tuple[object, str]:
    """What a client knows an entry by. No two in a tenant may share it."""
    return place[0], entry.uri if isinstance(entry, ResourceSpec) else entry.name


def _inconsistencies(pack: Pack) -> Iterator[Problem]:
    taken: set[tuple[object, str]] = {("tools", name) for name in BUILT_IN_TOOLS}
    if not (pack.tools or pack.resources or pack.prompts):
        yield Problem((), "The pack is empty. Add tools, resources or prompts.")
    for place, entry in pack.entries():
        if (name := public_name(place, entry)) in taken:
            yield Problem(place, f"{name[1]} is already the name of a built-in tool or an earlier entry. Rename it.")
        taken.add(name)
        names = [each.name for each in entry.parameters]
        if isinstance(entry, ResourceSpec):
            yield from _check_uri((*place, "uri"), entry.uri, names)
            names.append("rows")
            yield from _check_template((*place, "template"), entry.template or "", names)
        elif isinstance(entry, PromptSpec):
            for index, query in enumerate(entry.queries):
                for unknown in set(query.parameters) - set(names):
                    yield Problem((*place, "queries", index), f"{entry.name} has no parameter {unknown}. Declare it.")
            names += [query.name for query in entry.queries]
            for index, message in enumerate(entry.messages):
                yield from _check_template((*place, "messages", index, "template"), message.template, names)
        if len(set(names)) < len(names):
            [(repeated, _)] = Counter(names).most_common(1)
            yield Problem(place, f"{entry.name} uses the name {repeated} twice. Rename one.")
        if not isinstance(entry, ToolSpec) and any(each.ask or each.default_from for each in entry.parameters):
            yield Problem(place, f"{entry.name}: only a tool's parameters take ask or default_from. Remove it.")


def _check_uri(place: Place, uri: str, names: Sequence[str]) -> Iterator[Problem]:
    scheme, separator, _ = uri.partition("://")
    if not separator or scheme.lower() in BUILT_IN_SCHEMES:
        yield Problem(place, f"Start the URI with the pack's own scheme, as in orders://. {uri[:60]} does not.")
    try:
        if set(sdk.uri_template.UriTemplate.parse(uri).variable_names) != set(names):
            yield Problem(place, "The URI's {variables} and the parameters differ. Give each variable one parameter.")
    except ValueError as error:
        yield Problem(place, f"The URI is not a valid template: {error}. Write a variable as {{name}}.")


def _check_template(place: Place, source: str, names: Sequence[str]) -> Iterator[Problem]:
    try:
        for unknown in sorted(variables_in(source) - set(names)):
            yield Problem(place, f"The template uses {unknown}, which it is not given. Use: {', '.join(names)}.")
    except TemplateSyntaxError as error:
        yield Problem(place, f"The template is not valid Jinja: {error.message}", error.lineno - 1)
    except RecursionError:
        yield Problem(place, "The template is nested too deeply. Simplify it.")
    except ValueError:
        yield Problem(place, "The template has a number with too many digits. Quote it.")


def _misfits(sql: Sql) -> Iterator[Problem]:
    is_tool = isinstance(sql.owner, ToolSpec) and sql.place[-1] == "statement"
    try:
        statement = guarded_anywhere(sql.text)
        if not is_tool:
            check_read(sql.text, statement.dialect)
        check_keys_vary(statement)
    except Failure as failure:
        if failure.code is Code.READ_ONLY:
            failure.hint = "Declare one read or, in a tool, one INSERT, UPDATE, DELETE or MERGE."
        yield sql.problem(failure)
        return
    declared = dict(enumerate(sql.parameters, 1))
    for number in sorted(statement.parameters ^ declared.keys()):
        mismatch = (
            f"the statement never uses ${number}, the parameter {declared[number].name}. Use or remove it."
            if number in declared
            else f"the statement uses ${number}, and has {counted(len(declared), 'parameter')}. Declare it."
        )
        yield Problem(sql.place, f"{sql.owner.name}: {mismatch}")
    if isinstance(sql.owner, ToolSpec) and statement.kind in DATA_CHANGES:
        if any(each.name == "confirm" for each in sql.parameters):
            yield Problem(sql.place, f"{sql.owner.name} writes, so its `confirm` is the gateway's. Rename yours.")
        if sql.owner.summarize:
            yield Problem(sql.place, f"{sql.owner.name} writes, and only a read is summarised. Remove summarize.")
