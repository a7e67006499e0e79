import io
import sys
import warnings
from subprocess import CompletedProcess

import pytest

from app.cli.main import main


@pytest.fixture
def cli(deployment, monkeypatch, capsys):
    """`deployment.cli` in this process, which saves starting Python for each of many commands."""
    monkeypatch.chdir(deployment.folder)
    monkeypatch.setenv("GATEPOST_DATABASE_URL", deployment.database.url)
    monkeypatch.setenv("GATEPOST_SECRET_KEY", deployment.secret_key)
    warnings.filterwarnings("ignore", "Cyclopts application invoked without tokens")

    def run(*arguments, stdin="", check=True):
        monkeypatch.setattr(sys, "argv", ["gatepost", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.StringIO(stdin))
        status = 0
        try:
            main()
        except SystemExit as stopped:
            status = stopped.code
        if isinstance(status, str):
            print(status, file=sys.stderr)
            status = 1
        done = CompletedProcess(arguments, status, *capsys.readouterr())
        assert not check or status == 0, done.stderr
        return done

    return run
