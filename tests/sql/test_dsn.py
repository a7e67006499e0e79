from dataclasses import replace
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.core.dsn import Dsn, parse_dsn
from app.core.errors import Failure
from app.postgres.provision.inspection import tls_warnings

PLAIN = Dsn("db.example.com", 5432, "app", "shop", "pw")
URL = "postgresql://app:pw@db.example.com/shop"
TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1)


@pytest.mark.parametrize(
    ("text", "differences"),
    [
        (f"{URL}?sslmode=require&channel_binding=require", {"sslmode": "require", "channel_binding": "require"}),
        (f"{URL}?channel_binding=prefer&gssencmode=disable&TimeZone=Asia/Tokyo", {"timezone": "Asia/Tokyo"}),
        (f"psql '{URL}?options=endpoint%3Dep-1'", {"options": "endpoint=ep-1"}),
        (
            "postgres://app.ref:pw@db.example.com:6543/shop?pgbouncer=true&connection_limit=1&supa=base-pooler.x",
            {"user": "app.ref", "port": 6543},
        ),
        (
            'psql "host=db.example.com port=5432 dbname=shop user=app password=pw sslmode=verify-full '
            'sslrootcert=/certs/bundle.pem"',
            {"sslmode": "verify-full", "sslrootcert": "/certs/bundle.pem"},
        ),
        ("psql -h db.example.com -p 6543 -d shop -U app", {"port": 6543, "password": ""}),
        ("postgresql+asyncpg://app:pw@db.example.com/shop?ssl=true", {"sslmode": "require"}),
        ("postgresql+psycopg2://app:pw@db.example.com:5432/shop?connect_timeout=3&keepalives=1", {}),
        (f'DATABASE_URL="{URL}?schema=sales&pool_timeout=0"\r\n', {"schema": "sales"}),
        (f"DIRECT_URL = '{URL}'", {}),
        (f"{URL}?sslaccept=strict", {"sslmode": "verify-full"}),
        (f"{URL}?sslmode=require&sslaccept=strict", {"sslmode": "verify-full"}),
        (f"{URL}?sslmode=require&sslaccept=accept_invalid_certs", {"sslmode": "require"}),
        (f"{URL}?sslrootcert=system", {"sslmode": "verify-full", "sslrootcert": "system"}),
        ("jdbc:postgresql://db.example.com/shop?user=app&password=pw", {}),
        (
            "jdbc:postgresql://db.example.com/shop?ssl=true&user=app@x&password=pw",
            {"sslmode": "require", "user": "app@x"},
        ),
        ("postgresql://app@server:pw@db.example.com/shop", {"user": "app@server"}),
        ("postgresql://app:pw@[::1]/shop", {"host": "::1"}),
        ("postgresql://app:pw@/shop?host=/run/postgresql", {"host": "/run/postgresql"}),
        (r"host=db.example.com dbname = shop user=app password='a \'b'", {"password": "a 'b"}),
    ],
)
def test_a_connection_string_as_people_paste_it(text, differences):
    assert parse_dsn(text) == replace(PLAIN, **differences)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("mysql://app:hunter2@host/db", "neither"),
        ("postgresql://app:hunter2", "malformed"),
        ("postgresql://app:hunter2@host:99999/db", "port"),
        ("postgresql://app:hunter2@a,b/db", "malformed"),
        ("postgresql://app:x@host/db?sslmode=hunter2", "sslmode"),
        ("postgresql://app:x@host/db?hunter2=1", "option"),
        ("postgresql://app:hunter2@host/db?gssencmode=require", "GSSAPI"),
        ("postgresql://app:x@host/db?channel_binding=hunter2", "channel_binding"),
        ("user=app password=a hunter2", "neither"),
        ("psql -W hunter2 -h", "neither"),
        ("postgresql://:hunter2@host/db", "no user"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_quoted(text, reason):
    with pytest.raises(Failure, match=reason) as raised:
        parse_dsn(text)
    assert "hunter2" not in str(raised.value)


@given(TEXT, TEXT, TEXT, TEXT)
def test_the_stored_form_reads_back_the_same(user, password, dbname, options):
    dsn = replace(PLAIN, user=user, password=password, dbname=dbname, options=options)
    assert parse_dsn(dsn.url) == dsn


@given(st.text("ab1@/#?:=&![] ", min_size=1), st.sampled_from(["", "?sslmode=prefer"]))
def test_a_password_need_not_be_percent_encoded(password, query):
    for written in (password, quote(password, safe="")):
        assert parse_dsn(f"postgresql://app:{written}@db.example.com/shop{query}") == replace(PLAIN, password=password)


@given(st.sampled_from(["", "postgres://", "host=", "psql ", f"{URL}?"]), st.text() | st.text("a1@/:?=&%[]'\" \\-"))
def test_any_text_is_read_or_refused(start, rest):
    try:
        dsn = parse_dsn(start + rest)
    except Failure as failure:
        assert failure.code == "invalid_arguments"
    else:
        assert parse_dsn(dsn.url) == dsn


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("postgresql://app:\udc8f@db/shop", "not UTF-8"),
        (f"postgresql://app:{'!' * 3000}@db/shop", "too long"),
        ("host=db:x user=app", "exactly one host"),
    ],
    ids=["bytes", "grows", "colon"],
)
def test_what_could_not_be_stored_and_read_back_is_refused(text, reason):
    with pytest.raises(Failure, match=reason):
        parse_dsn(text)


def test_a_socket_folder_with_a_tilde_reads_back():
    assert parse_dsn(parse_dsn("host=/run/~pg user=app").url).host == "/run/~pg"


@pytest.mark.parametrize(
    ("location", "is_warned"),
    [
        ("db.example.com/app", True),
        ("db.example.com/app?sslmode=disable", True),
        ("db.example.com/app?sslmode=require&channel_binding=require", False),
        ("db.example.com/app?sslmode=verify-ca", True),
        ("db.example.com/app?sslmode=prefer&sslrootcert=/certs/ca.pem", True),
        ("db.example.com/app?sslmode=require&sslrootcert=/certs/ca.pem", False),
        ("db.example.com/app?sslmode=verify-full", False),
        ("localhost/app", False),
        ("/app?host=/run/postgresql", False),
    ],
)
def test_a_remote_server_that_is_not_verified_gets_a_warning(location, is_warned):
    assert bool(tls_warnings(parse_dsn(f"postgresql://app:pw@{location}"))) == is_warned


@pytest.mark.parametrize(
    ("location", "mode"),
    [
        ("db.example.com/app", "verify-full"),
        ("db.example.com/app?ssl=true", "verify-full"),
        ("db.example.com/app?sslrootcert=/certs/ca.pem", "verify-full"),
        ("db.example.com/app?sslmode=require", "require"),
        ("db.example.com/app?sslmode=prefer", "prefer"),
        ("db.example.com/app?ssl=false", "disable"),
        ("LocalHost/app", "prefer"),
        ("/app?host=/run/postgresql", "prefer"),
    ],
)
def test_a_remote_server_is_verified_unless_the_text_chooses_less(location, mode):
    dsn = parse_dsn(f"postgresql://app:pw@{location}", verify_remote=True)
    assert dsn.sslmode == mode
    assert parse_dsn(dsn.url, verify_remote=True) == dsn
