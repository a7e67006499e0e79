"""PostgreSQL's settings that decide what a statement means."""

# Results are printed in these. They also decide how a literal is read and what a cast to text gives, so a
# statement runs under the database's own.
STANDARD_FORMATS = {"DateStyle": "ISO", "IntervalStyle": "postgres", "bytea_output": "hex", "extra_float_digits": "1"}

MEANINGFUL = frozenset(
    {
        *map(str.lower, STANDARD_FORMATS),
        *("search_path", "timezone", "timezone_abbreviations", "lc_monetary", "lc_numeric", "lc_time"),
        *("default_text_search_config", "standard_conforming_strings", "transform_null_equals", "xmlbinary"),
        *("xmloption", "pg_trgm.similarity_threshold", "pg_trgm.word_similarity_threshold"),
        "pg_trgm.strict_word_similarity_threshold",
    }
)

ROLE_SETTINGS = """
select unnest(setconfig) from pg_db_role_setting left join pg_database d on d.oid = setdatabase
where setrole = r.oid and (setdatabase = 0 or datname = current_database()) order by setdatabase
"""
"""Each `name=value` of the pg_roles row `r`. A later one wins."""


def are_standard(formats: dict[str, str]) -> bool:
    """Neither the order of day and month, nor more float digits than one, changes what is printed."""
    style, digits = formats["DateStyle"].partition(",")[0], min(int(formats["extra_float_digits"]), 1)
    return formats | {"DateStyle": style, "extra_float_digits": str(digits)} == STANDARD_FORMATS
