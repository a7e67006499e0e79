import json
import tracemalloc
from contextlib import suppress

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from app.core.errors import Failure
from app.features.packs.definition import Pack
from app.features.packs.file import SHIPPED, PackFile
from app.features.packs.templates import TextTemplate
from tests.support.tools import ROOT

GOOD = """\
name: shop
tools:
  - name: find
    description: Find a café.
    parameters:
      - {name: zip, type: string, description: A ZIP code, default: 02134}
      - {name: country, type: string, description: A code, enum: [no, on, 1.10], default: no}
    statement: |
      select $1::text,
             $2::text
"""


def refusal(text):
    with pytest.raises(Failure) as refused:
        PackFile("p.yaml", text if isinstance(text, bytes) else text.encode())
    return str(refused.value)


def test_yaml_guesses_nothing_about_a_value():
    stored = PackFile("p.yaml", GOOD.encode()).pack.stored()
    zip_code, country = (each.parameter for each in Pack.model_validate_json(stored).tools[0].parameters)
    assert (zip_code.default, country.default, country.enum) == ("02134", "no", ["no", "on", "1.10"])


@pytest.mark.parametrize(
    "saved",
    [
        GOOD.encode("utf-8-sig"),
        GOOD.encode("utf-16"),
        GOOD.replace("\n", "\r\n").encode(),
        GOOD.replace("name: shop", "Name: Shop  ").replace("type: string", "Type: STRING").encode(),
        f"---\n{GOOD}---\n".encode(),
    ],
)
def test_a_file_as_people_save_it_means_the_same(saved):
    assert PackFile("p.yaml", saved).pack.stored() == PackFile("p.yaml", GOOD.encode()).pack.stored()


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("    description: Find a café.\n", "", "p.yaml:3: description is missing"),
        ("name: find", "name: query", "p.yaml:3: query is already the name of a built-in"),
        ("name: find", f"name: {'f' * 51}", "p.yaml:3: name: Cursor drops"),
        ("$2::text", "$2::text from where", "p.yaml:10: find: syntax error"),
        ("$2::text", "$3::text", "never uses $2, the parameter country"),
        ("$2::text", "$2::text, $3", "uses $3, and has 2 parameters"),
        ("$2::text", "$2::text; drop table t", "2 statements"),
        (
            "type: string, description: A ZIP",
            "type: integer, description: A ZIP",
            ":6: parameters: The default must be",
        ),
        ("default: no}", "default: yes}", "Use one of: no, on, 1.10"),
        ("default: 02134", "default: !not set", "p.yaml:6: YAML reads !not as a tag"),
        ("name: country", "name: zip", "uses the name zip twice"),
        ("    statement", "    description: Again\n    statement", "p.yaml:8: description is given twice"),
        ("    parameters", "    paramters", "paramters is not a key here"),
        ("    description: Find", "\tdescription: Find", "p.yaml:4: This is not valid YAML"),
    ],
)
def test_a_problem_is_reported_with_its_line(old, new, expected):
    assert expected in refusal(GOOD.replace(old, new))


def test_oversized_input_is_refused():
    aliases = "".join(f"k{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]\n" for n in range(12))
    assert "aliases expand" in refusal(f"k0: &a0 text\n{aliases}")
    assert "nested more than" in refusal("[" * 100 + "]" * 100)
    assert "nest" in refusal("[" * 1_000_000)
    assert "at most 2,000,000 bytes" in refusal("#" * 2_000_001)
    assert "p.yaml:4: This is not plain UTF-8" in refusal(GOOD.encode("cp1252"))


def test_a_template_is_checked():
    prompt = "name: p\nprompts:\n  - name: a\n    description: b\n    messages:\n      - template: '%s'\n"
    assert "p.yaml:6: The template uses secret" in refusal(prompt % "{{ secret }}")
    assert "p.yaml:6: The template is not valid Jinja" in refusal(prompt % "{% if %}")


REAL_ESTATE = (SHIPPED / "real-estate.yaml").read_text()


@given(st.integers(0, len(REAL_ESTATE)), st.integers(0, 40), st.text("{}[]&*:-,'\"|>!$%#?\n 1a\0", max_size=6))
def test_a_damaged_file_loads_or_is_refused(at, dropped, inserted):
    with suppress(Failure):
        pack = PackFile("p.yaml", (REAL_ESTATE[:at] + inserted + REAL_ESTATE[at + dropped :]).encode()).pack
        assert Pack.model_validate_json(pack.stored()).stored() == pack.stored()


def test_the_published_schema_is_current_and_fits_the_shipped_packs():
    schema = json.loads((ROOT / "docs/pack.schema.json").read_text())
    assert schema == Pack.model_json_schema()
    for file in SHIPPED.iterdir():
        jsonschema.validate(yaml.safe_load(file.read_text()), schema)


def with_template(template):
    return f"name: a\nprompts: [{{name: p, description: d, messages: [{{template: {json.dumps(template)}}}]}}]"


def test_a_flood_of_tiny_values_is_refused_before_it_is_checked():
    assert "too many values" in refusal(f"name: a\ntools: [{'a,' * 900_000}]")


def test_a_number_too_long_for_python_is_a_problem_with_a_line():
    assert "p.yaml:2: The template has a number" in refusal(with_template("{{ " + "1" * 5000 + " }}"))


@pytest.mark.parametrize("expression", ["'a' * 10000000", "'a' | center(10000000)", "'%10000000d' % 1"])
def test_checking_a_template_evaluates_nothing(expression):
    tracemalloc.start()
    PackFile("p.yaml", with_template("{{ " + expression + " }}").encode())
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 5_000_000


@pytest.mark.parametrize(("expression", "small"), [("'#' * n", "##"), ("n * [0]", "[0, 0]"), ("3 ** n", "9")])
def test_a_tenants_number_cannot_make_a_template_fill_the_memory(expression, small):
    template = TextTemplate("{{ " + expression + " }}")
    assert template.render({"n": 2}, 1000) == small
    with pytest.raises(Failure, match=r"too large|longer than"):
        template.render({"n": 10**12}, 1000)
