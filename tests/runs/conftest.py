import pytest

from lit_ope.envs.pendulum import ENV_ID, pendulum_episodes
from lit_ope.sources.minari_writer import write_minari


@pytest.fixture(scope="session")
def small_log(tmp_path_factory):
    """Ten Pendulum episodes of 40 steps, as a Minari folder."""
    path = tmp_path_factory.mktemp("data") / "pendulum-v0"
    write_minari(pendulum_episodes(10).head(40), path, ENV_ID)
    return path


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path
