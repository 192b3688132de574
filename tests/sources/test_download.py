"""D4RL by name, against a server that the test starts on loopback."""

import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

from lit_ope.sources import download
from lit_ope.sources.loading import load_episodes

NAME, FILE = "hopper-medium-replay-v2", "hopper_medium_replay-v2.hdf5"


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves the file from the mirror only."""
    requests, served = [], tmp_path / "served"
    for host in ("main", "mirror"):
        (served / host).mkdir(parents=True)
    with h5py.File(served / "mirror" / FILE, "w") as file:
        file.update(observations=np.zeros((2, 11)), actions=np.zeros((2, 3)), rewards=[1, 2], terminals=[0, 1])

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *args):
            requests.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=served)) as http:
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{http.server_port}"
        monkeypatch.setenv("LIT_OPE_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(download, "HOSTS", (f"{url}/main/", f"{url}/mirror/"))
        monkeypatch.setitem(download.SHA256, NAME, hashlib.sha256((served / "mirror" / FILE).read_bytes()).hexdigest())
        yield SimpleNamespace(url=url, requests=requests, served=served, cached=tmp_path / "cache/d4rl" / FILE)
        http.shutdown()


def test_two_readers_at_once_share_one_download_from_the_mirror(server):
    with ThreadPoolExecutor(2) as pool:
        for episodes in pool.map(load_episodes, [NAME, NAME]):
            assert (episodes.returns().tolist(), episodes.env_id) == ([3], "Hopper-v5")
    assert server.requests == [f"/main/{FILE}", f"/mirror/{FILE}"]


def test_a_damaged_cache_is_fetched_again(server):
    load_episodes(NAME)
    server.cached.write_bytes(b"half")
    assert load_episodes(NAME).steps == 2


def test_a_failed_download_names_the_urls_and_keeps_nothing(server, refusal):
    (server.served / "mirror" / FILE).write_bytes(b"something else")
    message = refusal(NAME)
    assert f"{server.url}/main/{FILE} (HTTP 404)" in message
    assert f"{server.url}/mirror/{FILE} (wrong SHA-256)" in message
    assert "--data.source FILE" in message
    assert [path for path in server.cached.parent.iterdir() if path.suffix != ".lock"] == []


def test_the_nine_checksums_are_the_published_ones(public_data):
    rows = [line.split("\t") for line in (public_data / "d4rl_v2_sha256.tsv").read_text().splitlines()]
    published = {file.removesuffix(".hdf5").replace("_", "-"): digest for file, _, digest in rows if "medium" in file}
    assert published == download.SHA256
