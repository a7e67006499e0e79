"""The ways in which two servers can read the same SQL text differently."""

from typing import NamedTuple

# Until the version that made it a keyword, each is an ordinary name: a tenant's own function or table, say.
NEW_KEYWORDS = {
    **dict.fromkeys(("json_array", "json_arrayagg", "json_object", "json_objectagg", "system_user"), 16),
    **dict.fromkeys(("json_exists", "json_query", "json_scalar", "json_serialize", "json_table", "json_value"), 17),
    **dict.fromkeys(("json", "merge_action"), 17),
}


class Dialect(NamedTuple):
    version: int
    has_standard_strings: bool
    """Otherwise a backslash is an escape in every string."""


NEWEST = Dialect(18, has_standard_strings=True)
OLDER = (Dialect(16, True), Dialect(15, True), Dialect(18, False), Dialect(15, False))


def depends_on_dialect(sql: str) -> bool:
    lower = sql.lower()
    return "\\" in sql or any(word in lower for word in NEW_KEYWORDS)
