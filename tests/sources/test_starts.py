from dataclasses import replace

import numpy as np
import pytest

from lit_ope.core.errors import InputError
from lit_ope.core.schema import Schema
from lit_ope.sources.loading import load_episodes
from lit_ope.sources.starts import load_starts


@pytest.fixture
def log(write):
    path = write('age,city,xy,reward\n30,Rome,"[1, 2]",0\n40,Oslo,"[3, 4]",0\n')
    return load_episodes(path, "obs=age+city+xy")


def test_a_table_is_encoded_as_the_log_was(write, log):
    starts = load_starts(write("XY;other;City;Age\n[5 6];x;Rome;50,5\n", "starts.csv"), log)
    assert (starts.tolist(), starts.dtype) == ([[50.5, 0, 1, 5, 6]], np.float32)


def test_a_log_without_names_takes_obs_columns(write, log):
    path = write("obs_4,obs_3,obs_2,obs_1,obs_0\n4,3,2,1,0\n", "starts.csv")
    assert load_starts(path, replace(log, schema=Schema())).tolist() == [[0, 1, 2, 3, 4]]


@pytest.mark.parametrize("array", [np.arange(5), np.arange(5.0)[None]])
def test_npy(tmp_path, log, array):
    np.save(tmp_path / "starts.npy", array)
    assert load_starts(tmp_path / "starts.npy", log).tolist() == [[0, 1, 2, 3, 4]]


@pytest.mark.parametrize(
    ("content", "part"),
    [
        (np.zeros((2, 4)), r"shape \(2, 4\). Give rows of size 5"),
        (np.full((2, 5), np.nan), "row 0 .* has NaN"),
        (np.array([{}]), "Python objects"),
        ("age,xy\n1,[1 2]\n", "no column for `city`"),
        ("age,city,xy\n1,Bern,[1 2]\n", "'Bern' in line 2. Give one of the log's categories: `Oslo`, `Rome`"),
        ("age,city,xy\n1,Oslo,[1]\n", "vectors of size 1. Give size 2"),
        ("age,city,xy\n1,Oslo,1\n", "vectors of size 1. Give size 2"),
    ],
)
def test_bad_starts_are_refused(tmp_path, write, log, content, part):
    if isinstance(content, str):
        path = write(content, "starts.csv")
    else:
        np.save(path := tmp_path / "starts.npy", content)
    with pytest.raises(InputError, match=f"{path.name}: .*{part}"):
        load_starts(path, log)
