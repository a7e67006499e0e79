import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from app.crypto.keyring import BrokenSeal, Keyring, from_base64, to_base64

OLD, NEW = "o" * 32, "n" * 32
keyring = Keyring([OLD])


@given(st.text(), st.text(), st.text())
def test_a_sealed_value_opens_in_another_process(text, purpose, owner):
    assert Keyring([OLD]).open(keyring.seal(text, purpose, owner), purpose, owner) == text


@given(st.tuples(st.text(), st.text()), st.tuples(st.text(), st.text()))
def test_it_opens_only_for_its_own_purpose_and_owner(own, other):
    assume(own != other)
    with pytest.raises(BrokenSeal):
        keyring.open(keyring.seal("secret", *own), *other)


@given(st.text(), st.integers(min_value=0), st.integers(1, 255))
def test_a_change_to_any_byte_is_noticed(text, position, flipped_bits):
    key_id, body = keyring.seal(text, "dsn", "acme").split(".")
    data = bytearray(from_base64(body))
    data[position % len(data)] ^= flipped_bits
    with pytest.raises(BrokenSeal):
        keyring.open(f"{key_id}.{to_base64(data)}", "dsn", "acme")


@given(st.sampled_from(["", f"{keyring.key_ids[0]}."]), st.text() | st.binary().map(to_base64))
def test_made_up_text_is_a_broken_seal(prefix, text):
    with pytest.raises(BrokenSeal):
        keyring.open(prefix + text, "dsn", "acme")


def test_equal_secrets_are_sealed_differently():
    assert keyring.seal("secret", "dsn", "acme") != keyring.seal("secret", "dsn", "acme")


def test_while_rotating_the_first_key_seals_and_any_key_opens():
    rotating, old = Keyring([NEW, OLD]), keyring.seal("old", "dsn", "acme")
    assert rotating.open(old, "dsn", "acme") == "old"
    assert Keyring([NEW]).open(rotating.seal("new", "dsn", "acme"), "dsn", "acme") == "new"
    with pytest.raises(BrokenSeal):
        Keyring([NEW]).open(old, "dsn", "acme")
