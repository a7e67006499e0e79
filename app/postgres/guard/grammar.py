"""PostgreSQL's own lexer and parser, made to read a statement as one server will."""

import ctypes
import json
import re
import sys
from typing import NamedTuple

import orjson
import postgast
from postgast import native

from app.core.codec import Json
from app.core.errors import Code, Failure, invalid
from app.postgres.driver.dialect import NEW_KEYWORDS, Dialect

# The tree arrives as JSON, and a chain of n operators or UNIONs is up to 3n levels deep.
_MAX_TREE_DEPTH = 6000
sys.setrecursionlimit(max(sys.getrecursionlimit(), _MAX_TREE_DEPTH))
_DISABLE_STANDARD_STRINGS = 32
_LARGE_TREE_BYTES = 10_000
# postgast's public parser returns protobuf, which cannot be nested more than 100 levels deep.
_parse = native.lib.pg_query_parse_opts
_parse.argtypes, _parse.restype = [ctypes.c_char_p, ctypes.c_int], native.PgQueryParseResult


class Parsed(NamedTuple):
    sql: str
    """Without semicolons around it, and with every other character where it was."""
    tree: Json


def parse_one(sql: str, dialect: Dialect) -> Parsed:
    original = sql.encode()
    text, quotes = _quote_newer_keywords(original, dialect)
    try:
        trees = _trees(text, dialect)
    except postgast.PgQueryError as error:
        at = len(text.decode()[: error.cursorpos].encode())
        position = error.cursorpos - sum(quote < at - 1 for quote in quotes)
        hint = "Fix the statement at that position. The dialect is PostgreSQL."
        raise Failure(Code.SQL_ERROR, error.message[:500], hint, sqlstate="42601", position=position) from None
    if not trees:
        raise invalid("The statement is empty.", "Send one SQL statement.")
    if len(trees) > 1:
        raise Failure(Code.READ_ONLY, f"This is {len(trees)} statements.", "Send one statement in each call.")
    [tree] = trees
    start = tree.get("stmt_location", 0)
    end = start + tree["stmt_len"] - len(quotes) if "stmt_len" in tree else len(original)
    return Parsed(original[:start].decode().replace(";", " ") + original[start:end].decode(), tree["stmt"])


def _trees(text: bytes, dialect: Dialect) -> list[Json]:
    result = _parse(text, 0 if dialect.has_standard_strings else _DISABLE_STANDARD_STRINGS)
    try:
        postgast.errors.check_error(result)
        text = result.parse_tree
        # orjson limits nesting, and holds the interpreter throughout. The other lets go whenever it calls Python.
        tree = orjson.loads(text) if len(text) < _LARGE_TREE_BYTES else json.loads(text.decode(), object_hook=_same)
        trees: list[Json] = tree["stmts"]
    except (UnicodeDecodeError, orjson.JSONDecodeError):
        raise invalid("An escape or name in the statement is not valid UTF-8.", "Fix it.") from None
    except RecursionError:
        message = "The statement is nested too deeply."
        raise Failure(Code.TOO_LARGE, message, "Use IN, VALUES or an array for long chains.") from None
    finally:
        native.lib.pg_query_free_parse_result(result)
    return trees


def _same(node: Json) -> Json:
    return node


def _quote_newer_keywords(text: bytes, dialect: Dialect) -> tuple[bytes, list[int]]:
    """The text as the newest grammar must see it to read it as that server does, and where quotes were put."""
    if dialect.version >= max(NEW_KEYWORDS.values()):
        return text, []
    quoted, quotes, copied = bytearray(), [], 0
    tokens = _tokens(text, dialect)
    for (start, end, word), (*_, following) in zip(tokens, [*tokens[1:], (0, 0, "")], strict=False):
        # 16 has IS JSON and FORMAT JSON, and json(...) is still an ordinary call there.
        if NEW_KEYWORDS.get(word, 0) > dialect.version and (word != "json" or following == "("):
            quoted += text[copied:start]
            quotes += [len(quoted), len(quoted) + len(word) + 1]
            quoted += b'"%b"' % word.encode()
            copied = end
    return bytes(quoted + text[copied:]), quotes


def _tokens(text: bytes, dialect: Dialect) -> list[tuple[int, int, str]]:
    """Each in small letters with its place, and no comments."""
    if not dialect.has_standard_strings:
        # The lexer cannot be told of this setting, and would end a string at an escaped quote.
        text = re.sub(rb"\\[\\']", b"__", text)
    try:
        found = postgast.scan(text.decode()).tokens
    except (postgast.PgQueryError, UnicodeDecodeError):
        return []  # The parser fails in the same way, and says where.
    tokens = [(each.start, each.end, text[each.start : each.end].lower().decode()) for each in found]
    return [token for token in tokens if not token[2].startswith(("--", "/*"))]
