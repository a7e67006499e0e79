"""The OpenAPI document, made from the handlers' own models."""

import re
from collections.abc import Sequence
from importlib.metadata import version

from pydantic.json_schema import JsonSchemaMode, models_json_schema

from app.api.answers import Error
from app.api.endpoint import PREFIX, Endpoint
from app.core.codec import Json

_MODES: dict[str, JsonSchemaMode] = {"body": "validation", "return": "serialization"}
_WHO = {"operator": "an operator", "admin": "an operator or the tenant's admin", "member": "an operator or a member"}
_FAILURES = {
    "400": "Something in the request is wrong.",
    "401": "The token is missing or refused.",
    "403": "The token's role is too small.",
    "404": "There is no such thing. To a member, that includes every other tenant.",
    "409": "Something depends on it.",
    "413": "The request is too large.",
    "429": "A limit is reached.",
    "503": "A database cannot be reached.",
}


def document(endpoints: Sequence[Endpoint]) -> Json:
    used = [(each.models[part], mode) for each in endpoints for part, mode in _MODES.items() if part in each.models]
    references, schemas = models_json_schema(
        [*used, (Error, "serialization")], ref_template="#/components/schemas/{model}"
    )

    def content(model: type, mode: JsonSchemaMode) -> Json:
        return {"content": {"application/json": {"schema": references[model, mode]}}}

    paths: dict[str, Json] = {}
    for each in endpoints:
        operation: Json = {
            "operationId": each.handler.__name__,
            "summary": each.handler.__name__.replace("_", " ").capitalize(),
            "description": f"{each.handler.__doc__ or ''} For {_WHO[each.level]}.".strip(),
            "parameters": _parameters(each),
            "responses": {"200": {"description": "Done.", **content(each.models["return"], "serialization")}}
            | {status: {"$ref": f"#/components/responses/{status}"} for status in _FAILURES},
        }
        if body := each.models.get("body"):
            operation["requestBody"] = content(body, "validation")
        paths.setdefault(PREFIX + each.path, {})[each.method.lower()] = operation
    failures = {status: {"description": text, **content(Error, "serialization")} for status, text in _FAILURES.items()}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Gatepost", "version": version("gatepost")},
        "paths": paths,
        "security": [{"token": []}],
        "components": {
            "schemas": schemas["$defs"],
            "responses": failures,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _parameters(endpoint: Endpoint) -> list[Json]:
    in_path = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string", "minLength": 1}}
        for name in re.findall(r"\{(\w+)\}", endpoint.path)
    ]
    query = endpoint.models["query"].model_json_schema()["properties"] if "query" in endpoint.models else {}
    # A query has no null: such a parameter is left out.
    plain = {name: schema.get("anyOf", [schema])[0] for name, schema in query.items()}
    return in_path + [
        {"name": name, "in": "query", "schema": schema, "description": query[name].get("description", "")}
        for name, schema in plain.items()
    ]
