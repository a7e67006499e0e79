"""Declared resources and prompts: rows turned into text."""

from collections.abc import Sequence

from app.aio.budget import offload
from app.core.call import Call
from app.core.codec import Json
from app.core.feature import Prompt, Resource, text_contents
from app.core.model import Scope
from app.core.parameters import check_arguments
from app.core.text import as_text
from app.features.packs.definition import Offered, PromptSpec, ResourceSpec
from app.features.packs.statements import TYPED_SO_FAR, Declared, PackTarget, Rows
from app.features.packs.templates import TextTemplate

_CUT_NOTICE = "\n\nSome rows were left out or cut to fit the limits."


class _DeclaredText:
    def __init__(self, spec: Offered, target: PackTarget) -> None:
        self._parameters = [each.parameter for each in spec.parameters]
        self._completions = {
            each.name: Declared(target, each.complete, [TYPED_SO_FAR]) for each in spec.parameters if each.complete
        }

    async def _complete(self, call: Call, argument: str, typed: str) -> Sequence[str]:
        if completion := self._completions.get(argument):
            rows = await completion.rows(call, {TYPED_SO_FAR.name: TYPED_SO_FAR.check(typed)})
            return [as_text(value) for row in rows.records if (value := next(iter(row.values()), None)) is not None]
        choices = [as_text(value) for each in self._parameters if each.name == argument for value in each.enum]
        return [choice for choice in choices if choice.lower().startswith(typed.lower())]


class DeclaredResource(_DeclaredText):
    def __init__(self, spec: ResourceSpec, target: PackTarget) -> None:
        super().__init__(spec, target)
        self._spec = spec
        self._sql = Declared(target, spec.statement, self._parameters)
        self._listing = Declared(target, spec.listing) if spec.listing else None
        self._template = TextTemplate(spec.template) if spec.template else None
        self._mime_type = spec.mime_type or ("text/markdown" if spec.template else "application/json")

    def offering(self) -> Resource:
        spec = self._spec
        return Resource(
            spec.uri,
            spec.name,
            spec.description,
            self._read,
            Scope.PACKS,
            self._mime_type,
            instances=self._instances,
            complete=self._complete,
        )

    async def _read(self, call: Call, variables: Json) -> Json:
        arguments = check_arguments(self._parameters, variables)
        if self._template:
            text = await _render(call, self._template, arguments, {"rows": await self._sql.rows(call, arguments)})
        else:
            text = await self._sql.text(call, arguments)
        return text_contents(call.params["uri"], text, self._mime_type)

    async def _instances(self, call: Call) -> list[Json]:
        rows = (await self._listing.rows(call, {})).records if self._listing else []
        return [
            {each.name: as_text(value) for each, value in zip(self._parameters, row.values(), strict=False)}
            for row in rows
            if None not in row.values()
        ]


class DeclaredPrompt(_DeclaredText):
    def __init__(self, spec: PromptSpec, target: PackTarget) -> None:
        super().__init__(spec, target)
        self._spec = spec
        by_name = {each.name: each for each in self._parameters}
        self._queries = {
            query.name: Declared(target, query.statement, [by_name[name] for name in query.parameters])
            for query in spec.queries
        }
        self._messages = [(message.role, TextTemplate(message.template)) for message in spec.messages]

    def offering(self) -> Prompt:
        spec = self._spec
        return Prompt(spec.name, spec.description, self._parameters, self._get, Scope.PACKS, self._complete)

    async def _get(self, call: Call, arguments: Json) -> Json:
        results = {name: await query.rows(call, arguments) for name, query in self._queries.items()}
        messages = [
            {"role": role, "content": {"type": "text", "text": await _render(call, template, arguments, results)}}
            for role, template in self._messages
        ]
        return {"description": self._spec.description, "messages": messages}


async def _render(call: Call, template: TextTemplate, arguments: Json, results: dict[str, Rows]) -> str:
    variables = arguments | {name: rows.records for name, rows in results.items()}
    text = await offload(template.render, variables, call.caller.tenant.limits.max_result_bytes - len(_CUT_NOTICE))
    return text + _CUT_NOTICE if any(rows.is_cut for rows in results.values()) else text
