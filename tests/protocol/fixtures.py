"""The tools, resources and prompts that the conformance suite asks for. None knows which era it serves."""

import asyncio
import base64
import wave
from functools import partial
from io import BytesIO

from mcp_types import MISSING_REQUIRED_CLIENT_CAPABILITY

from app.core.call import Question
from app.core.errors import ProtocolError, invalid
from app.core.feature import READ_ONLY, Prompt, Resource, Tool, json_result, text_contents, text_result
from app.core.parameters import Parameter

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
IMAGE = {"type": "image", "data": PIXEL, "mimeType": "image/png"}
ROOTS = Question("roots/list", {})


def text(words):
    return {"type": "text", "text": words}


def embedded(uri):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": "Embedded content."}}


def silence():
    file = BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 1, 8000, 0, "NONE", ""))
    return {"type": "audio", "data": base64.b64encode(file.getvalue()).decode(), "mimeType": "audio/wav"}


def form(message="Please fill this in.", /, **fields):
    schema = {"type": "object", "properties": fields}
    return Question("elicitation/create", {"message": message, "requestedSchema": schema})


def sample(prompt):
    return Question("sampling/createMessage", {"messages": [{"role": "user", "content": text(prompt)}], "maxTokens": 9})


def messages(*contents):
    return {"messages": [{"role": "user", "content": content} for content in contents]}


STRING = {"type": "string"}
NAME = form("What is your name?", name=STRING)
OPTIONS = ["option1", "option2", "option3"]
TITLED = [{"const": f"value{n}", "title": f"Choice {n}"} for n in (1, 2, 3)]
DEFAULTS = form(
    name=STRING | {"default": "John Doe"},
    age={"type": "integer", "default": 30},
    score={"type": "number", "default": 95.5},
    status=STRING | {"enum": ["active", "inactive", "pending"], "default": "active"},
    verified={"type": "boolean", "default": True},
)
ENUMS = form(
    untitledSingle=STRING | {"enum": OPTIONS},
    titledSingle=STRING | {"oneOf": TITLED},
    legacyEnum=STRING | {"enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"]},
    untitledMulti={"type": "array", "items": STRING | {"enum": OPTIONS}},
    titledMulti={"type": "array", "items": {"anyOf": TITLED}},
)


def answering(make_result):
    async def handler(_call, arguments):
        return make_result(**arguments)

    return handler


def content(*blocks):
    return answering(lambda: {"content": list(blocks)})


def asking(**questions):
    async def handler(call, _):
        return json_result(await call.ask_all(questions))

    return handler


async def ask_with_argument(make_question, call, arguments):
    return json_result(await call.ask("answer", make_question(*arguments.values())))


async def ask_twice(call, _):
    return json_result([await call.ask("step1", NAME), await call.ask("step2", form(color=STRING))])


async def remember_across_rounds(call, _):
    if "confirm" not in call.answers:
        call.memo["state"] = "state-ok"
    await call.ask("confirm", form(ok={"type": "boolean"}))
    return json_result(call.memo)


async def insist_on_sampling(call, _):
    if not call.can_ask(question := sample("Hello")):
        needed = {"requiredCapabilities": {"sampling": {}}}
        raise ProtocolError(MISSING_REQUIRED_CLIENT_CAPABILITY, "This needs sampling.", needed, status=400)
    return json_result(await call.ask("answer", question))


async def log_three_times(call, _):
    for words in ("Tool execution started", "Tool processing data", "Tool execution completed"):
        await call.log("info", words)
        await asyncio.sleep(0.05)
    return text_result("Logged.")


async def report_progress(call, _):
    for done in (0, 50, 100):
        await call.progress(done, 100)
        await asyncio.sleep(0.05)
    return text_result("Done.")


async def fail(_call, _arguments):
    raise invalid("This tool intentionally returns an error for testing.", "Call another.")


async def prompt_after_asking(call, _):
    return messages(text(str(await call.ask("user_context", form(context=STRING)))))


def strings(names):
    return [Parameter(name, "string", f"The {name}.", required=True) for name in names]


def tool(name, run, *parameters):
    return Tool(name, "A fixture.", strings(parameters), run, None, READ_ONLY)


def prompt(name, render, *parameters):
    return Prompt(name, "A fixture.", strings(parameters), render, None)


def resource(uri, words):
    return Resource(uri, uri, "A fixture.", answering(lambda: text_contents(uri, words)), None)


OFFERINGS = [
    tool("test_simple_text", content(text("This is a simple text response for testing."))),
    tool("test_image_content", content(IMAGE)),
    tool("test_audio_content", content(silence())),
    tool("test_embedded_resource", content(embedded("test://embedded-resource"))),
    tool("test_multiple_content_types", content(text("Several:"), IMAGE, embedded("test://mixed-content-resource"))),
    tool("test_error_handling", fail),
    tool("test_tool_with_logging", log_three_times),
    tool("test_logging_tool", log_three_times),
    tool("test_tool_with_progress", report_progress),
    tool("test_sampling", partial(ask_with_argument, sample), "prompt"),
    tool("test_elicitation", partial(ask_with_argument, partial(form, username=STRING, email=STRING)), "message"),
    tool("test_elicitation_sep1034_defaults", asking(answer=DEFAULTS)),
    tool("test_elicitation_sep1330_enums", asking(answer=ENUMS)),
    tool("test_missing_capability", insist_on_sampling),
    tool("test_streaming_elicitation", asking(user_name=NAME)),
    tool("test_input_required_result_elicitation", asking(user_name=NAME)),
    tool("test_input_required_result_tampered_state", asking(user_name=NAME)),
    tool("test_input_required_result_sampling", asking(capital_question=sample("What is the capital of France?"))),
    tool("test_input_required_result_list_roots", asking(client_roots=ROOTS)),
    tool("test_input_required_result_capabilities", asking(user_name=NAME, greeting=sample("Greet me."))),
    tool(
        "test_input_required_result_multiple_inputs",
        asking(user_name=NAME, greeting=sample("Greet me."), client_roots=ROOTS),
    ),
    tool("test_input_required_result_multi_round", ask_twice),
    tool("test_input_required_result_request_state", remember_across_rounds),
    prompt("test_simple_prompt", answering(lambda: messages(text("This is a simple prompt for testing.")))),
    prompt(
        "test_prompt_with_arguments",
        answering(lambda arg1, arg2: messages(text(f"Prompt with arguments: {arg1=}, {arg2=}"))),
        "arg1",
        "arg2",
    ),
    prompt(
        "test_prompt_with_embedded_resource",
        answering(lambda **given: messages(embedded(given["resourceUri"]), text("Process the resource above."))),
        "resourceUri",
    ),
    prompt("test_prompt_with_image", answering(lambda: messages(IMAGE, text("Analyze the image above.")))),
    prompt("test_input_required_result_prompt", prompt_after_asking),
    resource("test://static-text", "This is the content of the static text resource."),
    resource("test://watched-resource", "Watch this."),
    Resource(
        "test://static-binary",
        "pixel",
        "A fixture.",
        answering(lambda: {"contents": [{"uri": "test://static-binary", "mimeType": "image/png", "blob": PIXEL}]}),
        None,
    ),
    Resource(
        "test://template/{id}/data",
        "data",
        "A fixture.",
        answering(lambda **given: text_contents(f"test://template/{given['id']}/data", f"Data for ID: {given['id']}")),
        None,
    ),
]
