"""The command tree. A command's module is imported only when it runs, which keeps start-up quick."""

import os
import sys
from importlib.metadata import version

from cyclopts import App, Parameter

from app.cli.next_steps import NEXT_STEPS
from app.core.errors import ControlUnavailable, Failure

_COMMANDS = {
    "serve": ("serve:serve", "Run the gateway."),
    "stdio": ("stdio:stdio", "Serve one database over stdio, from DATABASE_URL."),
    "cursor": ("cursor:cursor", "Serve Cursor's agent as MCP tools."),
    "connect": ("connect:connect", "Print a client's configuration."),
    "console-link": ("console_link:console_link", "Print a one-time operator link to the console."),
    "apply": ("apply:apply", "Make the deployment match a file."),
    "export": ("apply:export", "Print a file that describes the deployment."),
    "tenant": ("tenant:commands", "Manage tenants and their limits."),
    "db": ("db:commands", "Manage tenants' databases."),
    "member": ("member:commands", "Manage members and their roles."),
    "group": ("group:commands", "Map an identity provider's groups to tenants."),
    "token": ("token:commands", "Create, list and revoke tokens."),
    "pack": ("pack:commands", "Manage declared tools, resources and prompts."),
    "upstream": ("upstream:commands", "Attach other MCP servers to tenants."),
    "approval": ("approval:commands", "Decide on writes that wait for an admin."),
    "task": ("task:commands", "Work on your tenant's tasks."),
    "receipt": ("receipt:commands", "Verify tasks' signed receipts."),
    "operator": ("operator:commands", "Manage operators' tokens and console sessions."),
    "audit": ("audit:audit", "Show who ran what."),
    "keys": ("keys:commands", "Rotate keys."),
    "doctor": ("doctor:doctor", "Check the set-up and say what to fix."),
    "demo": ("demo:commands", "Load the demo's full data set."),
    "migrate": ("migrate:migrate", "Bring the control database up to date."),
}

gatepost = App(
    name="gatepost",
    help="A multi-tenant MCP gateway to each team's own PostgreSQL.",
    version=lambda: version("gatepost"),
    default_parameter=Parameter(negative=()),
    help_format="plaintext",
    result_action="return_value",
)
for _position, (_name, (_target, _help)) in enumerate(_COMMANDS.items()):
    gatepost.command(f"app.cli.{_target}", name=_name, help=_help, sort_key=_position)


def main() -> None:
    try:
        gatepost()
        sys.stdout.flush()
    except Failure as failure:
        sys.exit(f"gatepost: {failure.advised(NEXT_STEPS)}")
    except ControlUnavailable as outage:
        sys.exit(f"gatepost: The control database is unavailable. {outage} Check GATEPOST_DATABASE_URL.")
    except BrokenPipeError:
        # Python would otherwise complain again as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
