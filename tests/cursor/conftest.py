import os
from pathlib import Path

import pytest

from tests.support.deployment import clean_environment


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    return clean_environment(
        PATH=f"{Path(__file__).parent}:{os.environ['PATH']}",
        CURSOR_STATE_DIR=tmp_path_factory.mktemp("state"),
        CURSOR_KILL_GRACE_MS=300,
        CURSOR_MAX_CONCURRENCY=2,
        GATEPOST_SECRET_KEY="ours",
        OTHER_SECRET="the host's",
    )
