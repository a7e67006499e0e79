"""A template's time is bounded, even while it writes nothing."""

import pytest

from app.core.errors import Failure
from app.features.packs import templates
from app.features.packs.templates import TextTemplate

ENDLESS = {
    "loops": "{% for a in rows %}" * 5 + "{% endfor %}" * 5,
    "calls": "{% macro m(n) %}{% if n %}{{ m(n - 1) }}{{ m(n - 1) }}{% endif %}{% endmacro %}{{ m(60) }}",
}


@pytest.mark.parametrize("source", ENDLESS.values(), ids=ENDLESS)
def test_an_endless_template_is_stopped(monkeypatch, source):
    monkeypatch.setattr(templates, "_MAX_CPU_SECONDS", 0.01)
    with pytest.raises(Failure) as stopped:
        TextTemplate(source).render({"rows": list(range(1000))}, 1000)
    assert stopped.value.code == "timeout"


def test_a_loop_still_knows_its_length_and_its_end():
    template = TextTemplate("{% for n in rows %}{{ n }}/{{ loop.length }}{{ '.' if loop.last else ' ' }}{% endfor %}")
    assert template.render({"rows": [1, 2]}, 1000) == "1/2 2/2."
