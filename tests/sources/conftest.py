from pathlib import Path

import numpy as np
import pytest

from lit_ope.core.errors import InputError
from lit_ope.sources.loading import load_episodes

PUBLIC_DATA = Path(__file__).resolve().parents[3] / "shared" / "data"


@pytest.fixture
def public_data():
    if not PUBLIC_DATA.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return PUBLIC_DATA


@pytest.fixture
def write(tmp_path):
    """Write text or bytes to a file, byte for byte."""

    def write(content, name="log.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def refusal():
    """The message with which a source is refused. It must start with the source's name."""

    def refusal(source, columns=None):
        with pytest.raises(InputError) as caught:
            load_episodes(source, columns)
        if isinstance(source, str | Path):
            assert str(caught.value).startswith(f"{source}: ")
        return str(caught.value)

    return refusal


@pytest.fixture(scope="session")
def assert_same():
    def assert_same(actual, expected, final_observations=True):
        names = ["rewards", "offsets", "endings", "observations", "actions", "log_probs"]
        for name in names + ["final_observations"] * final_observations:
            np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name), name, strict=True)
        assert (actual.action_count, actual.action_names) == (expected.action_count, expected.action_names)

    return assert_same
