import pytest

from app.core.durations import parse_duration
from app.core.errors import Failure


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("30s", 30), ("15m", 900), (" 12 H ", 43_200), ("90d", 7_776_000), ("2w", 1_209_600), ("1y", 31_536_000)],
)
def test_a_duration(text, seconds):
    assert parse_duration(text).total_seconds() == seconds


@pytest.mark.parametrize("text", ["", "90", "0d", "-1h", "1.5h", "3mo", "3M", "101y", "never"])
def test_anything_else_shows_the_forms(text):
    with pytest.raises(Failure, match="Write it like 30s"):
        parse_duration(text)
