import json
import random

import pytest
import yaml

from app.core.errors import Failure
from app.features.packs.file import PackFile
from app.features.packs.importing.convert import import_pack
from tests.support.packs import wait_for_tool

PASSWORD = "hunter2-x9"
MAPS = f"""
sources:
  shop: {{kind: postgres, host: db, user: "${{USER}}", port: ${{PORT:5432}}, password: {PASSWORD}}}
tools:
  find-things:
    kind: postgres-sql
    source: shop
    description: Finds things, café included.
    authRequired: []
    statement: |
      select id from things
      where id = any($1) and ($2::text is null or land = $2) order by id limit $3;
    parameters:
      - {{name: ids, type: array, description: d, items: {{name: id, type: integer, description: d, minValue: 1}}}}
      - {{name: land, type: string, description: d, required: false, allowedValues: [no, "^(se|dk)$", 02134]}}
      - {{name: most, type: integer, description: d, required: true, default: 2, maxValue: 5}}
toolsets:
  all: [find-things]
"""
DBHUB = f"""
[[sources]]
id = "shop"
dsn = "postgres://ann:{PASSWORD}@db/shop"
[[sources]]
id = "old"
dsn = "mysql://ann:{PASSWORD}@db/old"
[[tools]]
name = "execute_sql"
source = "shop"
[[tools]]
name = "legacy"
source = "old"
description = "d"
statement = "select 1"
[[tools]]
name = "wipe"
source = "shop"
description = "d"
readonly = true
statement = "delete from things where id = 1"
[[tools]]
name = "priced"
source = "shop"
description = "d"
max_rows = 7
statement = '''
select $1::float,
  $2::text[]'''
parameters = [
  {{name = "price", type = "float", description = "d", default = 1.5, allowed_values = [1.5, 2]}},
  {{name = "tags", type = "array", description = "d", required = false}},
]
"""


@pytest.fixture
def convert(tmp_path):
    def convert(content, file="config", **options):
        (tmp_path / file).write_bytes(content if isinstance(content, bytes) else content.encode())
        imported = import_pack(tmp_path / file, **options)
        return PackFile("pack", imported.text.encode()).pack, "\n".join(imported.notes)

    return convert


def documents(*tools):
    source = {"kind": "source", "name": "shop", "type": "postgres", "password": PASSWORD}
    plain = {"kind": "tool", "type": "postgres-sql", "source": "shop", "description": "d", "statement": "select 1"}
    return yaml.safe_dump_all([source, *(plain | each for each in tools)])


def taking(**keys):
    return {"statement": "select $1", "parameters": [{"name": "p", "type": "string", "description": "d"} | keys]}


def test_an_imported_pack_serves_a_tenant_with_the_same_rules(deployment, tmp_path):
    tenant = deployment.tenant("create table things as select n as id, 'no' as land from generate_series(1, 9) n")
    (tmp_path / "tools.yaml").write_text(MAPS)
    done = deployment.cli("pack", "import", str(tmp_path / "tools.yaml"), "--name", "things")
    assert "Left out toolset all" in done.stderr
    assert PASSWORD not in done.stdout + done.stderr
    (tmp_path / "pack.yaml").write_text(done.stdout)
    deployment.cli("pack", "add", tenant.name, str(tmp_path / "pack.yaml"))
    caller = tenant.caller()
    wait_for_tool(caller, "find-things")
    assert caller.call("find-things", ids=[3, 4, 5])["rows"] == [[3], [4]]
    assert caller.call("find-things", ids=[3, 4, 5], land="no", most=5)["rows"] == [[3], [4], [5]]
    assert caller.call("find-things", ids=[3], land="02134")["rows"] == []
    for arguments in ({}, {"ids": [0]}, {"ids": [1], "land": "fi"}, {"ids": [1], "most": 6}):
        assert caller.fail("find-things", **arguments)["error"] == "invalid_arguments"


@pytest.mark.parametrize("kind", ["tool", "tools"])
def test_both_toolbox_formats_give_the_same_pack(convert, kind):
    body = MAPS.partition("    kind: postgres-sql\n")[2].partition("toolsets")[0]
    text = f"---\n    kind: {kind}\n    name: find-things\n    type: postgres-sql\n{body}---\n"
    assert convert(text)[0] == convert(MAPS)[0]


def test_dbhub_tools_keep_their_meaning(convert):
    pack, notes = convert(DBHUB)
    [tool] = pack.tools
    price, tags = (each.parameter for each in tool.parameters)
    assert (pack.name, tool.name, tool.max_rows) == ("shop", "priced", 7)
    assert (price.type, price.required, price.default, price.enum) == ("number", False, 1.5, [1.5, 2])
    assert (tags.type, tags.required) == ("list", False)
    for reason in (
        "execute_sql: It is not a declared",
        "old is not PostgreSQL",
        "wipe: It is marked read-only",
        "tags",
    ):
        assert reason in notes


@pytest.mark.parametrize("text", [MAPS, DBHUB], ids=["toolbox", "dbhub"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_gives_the_same_result(convert, text, encoding):
    assert convert(text.replace("\n", "\r\n").encode(encoding)) == convert(text)


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"type": "http"}, "not a declared PostgreSQL statement"),
        ({"templateParameters": [{"name": "t"}]}, "never splices"),
        ({"authRequired": ["google"]}, "authRequired"),
        ({"onlyOn": "mondays"}, "nothing like its onlyOn"),
        ({"statement": None}, "statement is wrong"),
        ({"statement": "drop table things"}, "would refuse"),
        ({"statement": "select $1"}, "uses $1"),
        ({"statement": "delete from t where id = 1", "annotations": {"readOnlyHint": True}}, "marked read-only"),
        ({"statement": f"select '${{KEY:{PASSWORD}}}'"}, "variable KEY"),
        ({"description": f"Log in with {PASSWORD}."}, "password"),
        (taking(default="postgresql://bob:other@db/x"), "connection string"),
        (taking(authServices=[{"name": "google", "field": "sub"}]), "authServices"),
        (taking(excludedValues=["x"]), "excludedValues"),
        (taking(allowedValues=["^a.*"]), "regular expression"),
        (taking(type="map"), "no type"),
        (taking(type="array"), "needs `items`"),
        (taking(type="integer", default="many"), "whole number"),
    ],
)
def test_a_tool_that_cannot_keep_its_meaning_is_left_out(convert, keys, reason):
    pack, notes = convert(documents({"name": "good"}, {"name": "odd"} | keys))
    assert [tool.name for tool in pack.tools] == ["good"]
    assert notes.startswith("Left out tool odd: ")
    assert reason in notes
    assert PASSWORD not in notes


def test_only_names_that_must_change_do(convert):
    tools = {"name": "a.b"}, {"name": "a_b"}, {"name": "query"}, {"name": "9" * 60} | taking(name="user-id")
    pack, notes = convert(documents(*tools))
    assert [tool.name for tool in pack.tools] == ["a_b_2", "a_b", "query_2", "tool_" + "9" * 45]
    assert pack.tools[3].parameters[0].name == "user_id"
    assert notes.count(" is now ") == 4


def test_a_write_is_carried_with_a_note(convert):
    pack, notes = convert(documents({"name": "drop", "statement": "delete from t where id = 1"}))
    assert pack.tools[0].needs_write_scope
    assert "previewed and confirmed" in notes


def test_a_pack_takes_the_tools_of_one_source(convert):
    text = documents({"name": "a"}, {"name": "b", "source": "Other DB"})
    for source in (None, "absent"):
        with pytest.raises(Failure, match="--source with one of: shop, Other DB"):
            convert(text, source=source)
    pack, notes = convert(text, source="Other DB")
    assert (pack.name, [tool.name for tool in pack.tools]) == ("other-db", ["b"])
    assert "Left out tool a" in notes


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("", {}, "no tool that can be imported"),
        ("just words", {}, "neither a Toolbox"),
        (b"\xe9", {}, "not UTF-8"),
        (f"sources:\n  a: {{password: *{PASSWORD}}}", {}, "not valid YAML at line 2"),
        ("tools:\n  a: {}\n  a: {}", {}, "not valid YAML at line 3"),
        (f"[[sources]]\npassword = {PASSWORD}\n", {}, "not valid TOML at line 2"),
        ("[tools]", {"file": "dbhub.toml"}, "[[tools]] table"),
        ("name: mine\ntools: [{name: a}]", {}, "a pack already"),
        pytest.param("- " * 5000, {}, "nested too deeply", id="deep"),
        pytest.param(MAPS, {"name": "my pack"}, "--name", id="name"),
    ],
)
def test_bad_input_names_its_cause_and_no_password(convert, content, options, cause):
    with pytest.raises(Failure) as caught:
        convert(content, **options)
    assert cause in str(caught.value)
    assert PASSWORD not in str(caught.value)


def test_a_missing_file_is_explained(tmp_path):
    with pytest.raises(Failure, match="cannot be read: No such file"):
        import_pack(tmp_path / "absent.yaml")


def test_any_names_and_values_survive_both_formats(convert):
    chance = random.Random(1)
    pieces = [
        "no",
        "null",
        "~",
        "007",
        " ",
        "\n",
        "\t",
        "\r",
        "\x85",
        "\u2028",
        "é",
        ": ",
        "#",
        "'",
        '"',
        "!",
        "-",
        ".",
    ]

    def text():
        return "".join(chance.choices(pieces, k=chance.randrange(4)))

    makers = {
        "string": text,
        "integer": lambda: chance.randint(-(2**40), 2**40),
        "float": lambda: chance.uniform(-1, 1) * 10 ** chance.randint(-9, 9),
        "boolean": lambda: chance.random() < 0.5,
    }
    for _ in range(100):
        kind = chance.choice(list(makers))
        name, default = text(), makers[kind]()
        tool = taking(name=text(), type=kind, default=default)
        [parameter] = tool["parameters"]
        toml = f"""[[tools]]
            name = {json.dumps(name)}
            source = "shop"
            description = "d"
            statement = "select $1"
            [[tools.parameters]]\n""" + "\n".join(f"{key} = {json.dumps(value)}" for key, value in parameter.items())
        pack, _ = convert(documents({"name": name} | tool))
        carried = pack.tools[0].parameters[0].parameter
        assert (carried.default, carried.required) == (default, False)
        assert convert(toml)[0] == pack
