"""A control database, real gateway processes on it, and tenants to call them as."""

import json
import os
import secrets
import subprocess
import sys
from contextlib import AsyncExitStack

import httpx2

from app.core.model import Database
from app.core.settings import Settings
from app.manage.operation import Manager
from app.manage.principal import Principal
from app.postgres.provision import registration
from app.server.storage import ready_control
from app.store import members, tenants, tokens
from tests.support.client import Caller, http
from tests.support.tools import ROOT, eventually, free_port, run

GATEPOST = (sys.executable, "-m", "app")


def clean_environment(**variables):
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("GATEPOST_", "PG", "DATABASE_"))}
    return kept | {"PYTHONPATH": str(ROOT)} | {name: str(value) for name, value in variables.items()}


def gatepost(*arguments, environment, folder, stdin="", check=True):
    """Run one command to its end."""
    command = [*GATEPOST, *map(str, arguments)]
    done = subprocess.run(command, env=environment, cwd=folder, input=stdin, text=True, capture_output=True)
    assert "Traceback" not in done.stderr, done.stderr
    assert not check or done.returncode == 0, done.stderr
    return done


class Gateway:
    """One `gatepost serve` process."""

    def __init__(self, command, environment, folder, port=None):
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.mcp_url = f"{self.url}/mcp"
        self.log = folder / f"gateway-{self.port}.log"
        self._launch = [*command, "--port", str(self.port)], environment, folder
        self.start()

    def start(self):
        command, environment, folder = self._launch
        with self.log.open("a") as log:
            self.process = subprocess.Popen(command, env=environment, cwd=folder, stdout=log, stderr=log)
        eventually(self._is_ready, 60)

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def logged(self, request_id):
        """The one line about a request."""
        eventually(lambda: f'"{request_id}"' in self.log.read_text())
        [line] = [line for line in self.log.read_text().splitlines() if f'"{request_id}"' in line]
        return json.loads(line)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _is_ready(self):
        assert self.process.poll() is None, self.log.read_text()
        try:
            return http.get(f"{self.url}/readyz").is_success
        except httpx2.TransportError:
            return False


class Deployment:
    def __init__(self, cluster, folder):
        self.cluster = cluster
        self.folder = folder
        self.database = cluster.database()
        self.secret_key = secrets.token_hex(32)
        self.gateways = []
        self._stack = AsyncExitStack()

    def __enter__(self):
        settings = Settings(database_url=self.database.url, secret_key=[self.secret_key], _env_file=None)
        self.control = run(self._stack.enter_async_context(ready_control(settings)))
        self.manager = Manager(self.control, Principal("tests"))
        return self

    def __exit__(self, *_):
        for gateway in self.gateways:
            gateway.stop()
        run(self._stack.aclose())

    def environment(self, **variables):
        own = {"GATEPOST_DATABASE_URL": self.database.url, "GATEPOST_SECRET_KEY": self.secret_key}
        return clean_environment(**own | variables)

    def serve(self, *options, command=(*GATEPOST, "serve"), port=None, **variables):
        self.gateways.append(Gateway([*command, *options], self.environment(**variables), self.folder, port))
        return self.gateways[-1]

    def cli(self, *arguments, stdin="", check=True, **variables):
        environment = self.environment(**variables)
        return gatepost(*arguments, environment=environment, folder=self.folder, stdin=stdin, check=check)

    def listing(self, *arguments):
        return [json.loads(line) for line in self.cli(*arguments, "--json").stdout.splitlines()]

    def tenant(self, script=None, **limits):
        """A new tenant with no rate limits. With a script, it gets a provisioned database made by that script."""
        tenant = Tenant(self)
        tenant.set(limits={"actor_rate": 0, "tenant_rate": 0} | limits)
        if script is not None:
            tenant.database = self.cluster.database(script)
            tenant.add_database(Database("main", tenant.database.url), provision=True)
        return tenant


class Tenant:
    """Set up through the functions that the CLI calls, which is much quicker than running it."""

    def __init__(self, deployment):
        self.deployment = deployment
        self.control = deployment.control
        self.name = f"t{secrets.token_hex(4)}"
        self.id = run(tenants.add(self.control, self.name))

    def snapshot(self):
        return run(tenants.get(self.control, self.name))

    def set(self, **changes):
        run(tenants.change(self.control, self.id, **changes))

    def add_database(self, database, **options):
        return run(registration.save(self.control, self.snapshot(), database, **options))

    def caller(self, actor="agent@example.com", role="reader", *, is_agent=False, **token_options):
        """A new token, pointed at the deployment's first gateway."""
        return Caller(self.deployment.gateways[0].mcp_url, self.token(actor, role, is_agent=is_agent, **token_options))

    def token(self, actor, role="reader", *, is_agent=False, **token_options):
        run(members.add_if_missing(self.control, self.id, actor, role, is_agent=is_agent))
        return run(tokens.create(self.control, self.id, actor, **token_options))

    def audited(self, outcome):
        """How many requests the log has with this outcome, in records of their own and in summaries."""
        return sum(count for found, count in self.audit("outcome, count") if found == outcome)

    def audit(self, columns="tool, outcome"):
        return self.deployment.database.fetch(f"select {columns} from audit where tenant_id = $1 order by id", self.id)
