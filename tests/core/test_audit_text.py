import json
import random
from base64 import urlsafe_b64encode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.core.audit import MAX_ARGUMENT_CHARS, MAX_LABEL_CHARS, label, stored_arguments
from app.core.codec import loads
from app.crypto.keyring import Keyring
from tests.support.strategies import json_values

TOKEN = "gp_" + "S" * 43


@given(st.dictionaries(st.text(), json_values, min_size=1, max_size=3), st.sampled_from([0, 10_000]))
def test_stored_arguments_are_bounded_json_without_nul(arguments, padding):
    stored = stored_arguments(loads(json.dumps(arguments | {"padding": '"' * padding}).encode()))
    assert isinstance(json.loads(stored), dict)
    assert "\0" not in stored
    assert len(stored) < 2 * MAX_ARGUMENT_CHARS + 100


@pytest.mark.parametrize("overhang", [-20, 1, 20, 40])
def test_a_cut_leaves_no_piece_of_a_token(overhang):
    assert "SS" not in label("x" * (MAX_LABEL_CHARS - len(TOKEN) + overhang) + TOKEN)
    start = "x" * (MAX_ARGUMENT_CHARS // 2 - len(TOKEN) + overhang)
    assert "SS" not in stored_arguments([f"{start}{TOKEN} {'x' * MAX_ARGUMENT_CHARS}"])


@pytest.mark.parametrize(
    "name",
    [
        "gps_tracking.vehicle_positions_by_day",
        "gp_" + "a_b1" * 11,
        '"gps_VehiclePositionsByDayAndRegionArchive2027Q1"',
        "gps_VEHICLE_POSITIONS_BY_DAY_AND_REGION_v2_2027",
        '"gps_VehiclePositionsAtStopsOnRouteByDayUTCv2"',
        '"gpu_NvidiaA100UtilisationByHourAndClusterGPSArchive"',
        "gpu_550e8400-e29b-41d4-a716-446655440000",
    ],
)
def test_a_long_name_is_no_secret(name):
    assert label(f"delete from {name}") == f"delete from {name}"


def test_every_kind_of_secret_is_redacted_whole():
    seeded = random.Random(0)
    tokens = [urlsafe_b64encode(seeded.randbytes(32)).decode().rstrip("=") for _ in range(20_000)]
    confirmation = "gpc_" + Keyring(["k" * 32]).seal("ticket", "purpose", "owner")
    secrets = [confirmation, *(f"gp{seeded.choice(['', *'abglors'])}_{token}" for token in tokens)]
    assert {label(f"'{secret}'") for secret in secrets} == {"'[redacted]'"}
