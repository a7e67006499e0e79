import pytest

from app.core.errors import Failure
from app.core.settings import Settings


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GATEPOST_DATABASE_URL", raising=False)

    def load(text):
        (tmp_path / ".env").write_text(text)
        return Settings.load()

    return load


@pytest.mark.parametrize("line", ['GATEPOST_DATABASE_URL="hunter2', "GATEPOST_DATABASE_URL: hunter2 x"])
def test_a_broken_line_is_refused_and_not_quoted(load, line):
    with pytest.raises(Failure, match=r"Line 2 of \.env") as refused:
        load(f"OTHER=1\n{line}\n")
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize("quote", ["", "'", '"'])
def test_nothing_in_a_value_is_expanded(load, monkeypatch, quote):
    monkeypatch.setenv("x", "expanded")
    url = "postgresql://ann:a${x}b@localhost/control"
    assert load(f"GATEPOST_DATABASE_URL={quote}{url}{quote}\n").database_url == url
