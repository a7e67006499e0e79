"""The real gateway with the fixtures plugged in. Run as `python -m tests.protocol.server --port N`."""

import os
import sys
from functools import partial

from app.core import call as call_module
from app.core.events import Event
from app.core.feature import text_result
from app.core.settings import Settings
from app.server import run
from app.server.application import Gatepost
from app.server.listening import listen
from app.store.feed import broadcast
from app.transport import channel
from tests.protocol import fixtures

COMMAND = (sys.executable, "-m", "tests.protocol.server")


class Fixtures:
    def __init__(self, app, events):
        self._app = app
        self._changes = 0
        events.watch(self._count_change)

    def offer(self, _tenant):
        """Each change to a tenant renames one tool and one prompt, in every process."""
        changed = partial(self._announce, "changed")
        return [
            *fixtures.OFFERINGS,
            fixtures.tool("test_trigger_tool_change", changed),
            fixtures.tool("test_trigger_prompt_change", changed),
            fixtures.tool("touch", partial(self._announce, "updated"), "uri"),
            fixtures.tool(f"tool_{self._changes}", fixtures.fail),
            fixtures.prompt(f"prompt_{self._changes}", fixtures.fail),
        ]

    async def _announce(self, kind, call, arguments):
        await broadcast(self._app.wiring.control, Event(call.caller.tenant.id, kind, arguments.get("uri", "")))
        return text_result("Announced.")

    def _count_change(self, event):
        self._changes += event.kind == "changed"


def make_app():
    app = Gatepost(Settings.load(), [lambda events: Fixtures(app, events)])
    default = b"authorization", f"Bearer {os.environ.get('DEFAULT_TOKEN')}".encode()

    async def with_default_token(scope, receive, send):
        """The conformance suite cannot send a credential."""
        if scope["type"] == "http" and b"authorization" not in dict(scope["headers"]):
            scope["headers"].append(default)
        await app(scope, receive, send)

    return with_default_token


if __name__ == "__main__":
    call_module.ANSWER_SECONDS = float(os.environ.get("ANSWER_SECONDS", call_module.ANSWER_SECONDS))
    channel.LAST_ANSWER_SECONDS = 0.3
    run.run(make_app, listen("127.0.0.1", int(sys.argv[-1])))
