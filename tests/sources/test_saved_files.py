"""Files as people and spreadsheets save them give the clean file's result, or a message with the cause."""

import bz2
import gzip
import lzma
import pickle
import unicodedata
import zipfile
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from lit_ope.sources import limits
from lit_ope.sources.loading import load_episodes
from lit_ope.sources.tables import csv_reader, json_reader, text_files

CLEAN = (
    "episode,step,obs_x,obs_city,action,reward,terminated\n"
    "a,0,0.5,Zürich,left,1.5,false\n"
    "a,1,-1.25,Paris,right,1.234,true\n"
    "b,0,2,Zürich,left,-2,true\n"
)
HEADER, BODY = CLEAN.split("\n", 1)
RESAVED = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "byte-order mark and title": f"Log\n{CLEAN}".encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "separate accents": CLEAN.replace("ü", unicodedata.normalize("NFD", "ü"), 1),
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "names as words": f"{HEADER.title().replace('_', ' ')}\n{BODY}",
    "spaces": CLEAN.replace(",", " , "),
    "quotes": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.splitlines()),
    "other flags": CLEAN.replace("false", "0").replace("true", "TRUE", 1).replace("true", "Yes"),
    "empty rows": CLEAN.replace("\n", "\n\n  \n,,,,,,\n"),
    "empty column": CLEAN.replace("\n", ",\n"),
    "title": f"Reward,,,,,,\nExported; by me\n\n{CLEAN}",
    "Excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
}


@pytest.mark.parametrize("name", RESAVED)
def test_a_resaved_csv_reads_as_the_clean_one(write, assert_same, name):
    episodes = load_episodes(write(RESAVED[name], "LOG.CSV"))
    assert_same(episodes, load_episodes(write(CLEAN, "clean.csv")))
    assert episodes.rewards.tolist() == [1.5, 1.234, -2]
    assert episodes.observations.tolist() == [[0.5, 0, 1], [-1.25, 1, 0], [2, 0, 1]]
    assert episodes.observation_names[-1].endswith("=Zürich")


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst", "zip"])
def test_compressed_files(write, assert_same, refusal, suffix):
    compressors = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}
    compress = compressors.get(suffix, lambda data: pa.compress(data, "zstd", asbytes=True))
    path = write(compress(CLEAN.encode()), f"log.csv.{suffix}")
    if suffix == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("log.csv", CLEAN)
    assert_same(load_episodes(path), load_episodes(write(CLEAN)))
    assert "Check that it is whole" in refusal(write(path.read_bytes()[:-20], path.name))


def test_json_lines_as_python_and_windows_write_them(write):
    lines = [
        '{"episode": 1, "obs": "巴惮焚浮", "reward": 1, "p": NaN}',
        " ",
        '{"reward": "2.5", "obs": "São Paulo", "episode": "1", "p": 0.5}',
    ]
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        episodes = load_episodes(write("\r\n".join(lines).encode(encoding), "log.jsonl"))
        assert (episodes.returns().tolist(), episodes.observation_names) == ([3.5], ("obs=São Paulo", "obs=巴惮焚浮"))
        np.testing.assert_array_equal(episodes.columns["p"], [np.nan, 0.5])


@pytest.mark.parametrize(
    ("name", "content", "part"),
    [
        ("log.csv", "Title\nepisode,reward\n\na,1\n \n,\nb,oops\n", "`reward` is 'oops' in line 7"),
        ("log.csv", 'episode,reward\na,"1,234"\n', "'1,234' in line 2, episode 'a'. Write a plain number"),
        ("log.csv", "episode;obs;reward\na;0,5;1.234\n", "'1.234' in line 2, episode 'a'. Write a plain number"),
        ("log.csv", "episode,reward\na,1\nb,1,5\n", "line 3 has 3 fields and the header has 2"),
        ("log.csv", "episode,reward,terminated\na,1,0\na,1", "line 3 has 2 fields"),
        ("log.csv", "", "the file is empty"),
        ("log.csv", "episode,reward", "no rows of data"),
        ("log.csv", "episode,reward\n", "no rows of data"),
        ("log.csv", bytes(range(256)), "Save the table as UTF-8"),
        ("log.jsonl", '{"reward": 1}\n\n{"reward": null}', "`reward` is empty in line 3"),
        ("log.jsonl", '{"reward": 1}\n{"reward": ', "line 2 is not JSON"),
        ("log.json", '[{"reward": 1}, 2]', "item 1 (counting from 0) is not an object"),
        ("log.jsonl", "", "no rows of data"),
        ("log.parquet", CLEAN, "Check that it is whole"),
        ("log.npz", CLEAN, "Check that it is whole"),
        ("log.hdf5", CLEAN, "Check that it is whole"),
        ("log.pkl", pickle.dumps({}), "Pickles are never opened"),
    ],
)
def test_an_unclear_or_broken_file_is_refused(write, refusal, name, content, part):
    assert part in refusal(write(content, name))


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_types_and_columns_may_change_between_blocks(write, monkeypatch, suffix):
    monkeypatch.setattr(csv_reader, "BLOCK_BYTES", 128)
    monkeypatch.setattr(json_reader, "BLOCK_BYTES", 128)
    rows = [(1, 3, "1", "")] * 60 + [(0.1, 70000.5, "true", 0.5)]
    if suffix == "csv":
        text = "reward,obs,terminated,p\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)
    else:
        text = '{"reward": 1, "obs": 3, "terminated": 1}\n' * 60
        text += '{"reward": 0.1, "obs": 70000.5, "terminated": true, "p": 0.5}'
    episodes = load_episodes(write(text, f"log.{suffix}"))
    assert episodes.returns().tolist() == [1] * 60 + [0.1]
    assert episodes.observations[:, 0].tolist() == [3] * 60 + [70000.5]
    np.testing.assert_array_equal(episodes.columns["p"], [np.nan] * 60 + [0.5])


def test_a_change_of_encoding_late_in_the_file_is_refused(write, refusal, monkeypatch):
    monkeypatch.setattr(text_files, "SAMPLE_BYTES", 32)
    assert "UTF-8" in refusal(write(("reward,obs\n" + "1,Paris\n" * 9 + "1,Zürich\n").encode("cp1252")))


def test_npz_never_unpickles(tmp_path, refusal):
    path = tmp_path / "log.npz"
    np.savez(path, rewards=[1.0, 2.0], infos=np.array([{}, {}]), seed=3)
    assert load_episodes(path).notes[0] == "Not read, as they are no plain column: `infos`, `seed`."
    np.savez(path, rewards=[1.0, 2.0], observations=np.array([{}, {}]))
    assert "`observations` is pickled" in refusal(path)
    np.savez(path, rewards=[1.0, 2.0], observations=np.zeros((3, 2)))
    assert "`observations` has the shape (3, 2)" in refusal(path)


def test_npz_rewards_and_flags_may_be_columns(tmp_path):
    column = np.array([[0.0], [1.0]])
    np.savez(tmp_path / "log.npz", actions=column, rewards=column, terminals=column)
    episodes = load_episodes(tmp_path / "log.npz")
    assert (episodes.returns().tolist(), episodes.actions.tolist()) == ([1], [[0], [1]])


def test_uuids_as_episode_ids():
    frame = pd.DataFrame({"episode": [UUID(int=255), UUID(int=0), UUID(int=255)], "reward": [1, 2, 4]})
    assert load_episodes(frame).returns().tolist() == [2, 5]


def test_an_npz_that_declares_too_many_steps_is_refused_unread(tmp_path, refusal):
    with zipfile.ZipFile(tmp_path / "log.npz", "w") as archive, archive.open("reward.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)})
    assert "1,000,000,000,000 steps or more, and the limit is 100,000,000" in refusal(tmp_path / "log.npz")


@pytest.mark.parametrize("name", ["log.csv", "log.csv.gz", "log.parquet"])
def test_tables_past_the_step_limit_are_refused(tmp_path, refusal, monkeypatch, name):
    frame = pd.DataFrame({"reward": np.ones(5)})
    (frame.to_parquet if name.endswith("parquet") else frame.to_csv)(tmp_path / name)
    monkeypatch.setattr(limits, "MAX_STEPS", 5)
    assert load_episodes(tmp_path / name).steps == 5
    monkeypatch.setattr(limits, "MAX_STEPS", 4)
    assert "5 steps or more, and the limit is 4" in refusal(tmp_path / name)


def test_one_hot_features_count_towards_the_limits(refusal, monkeypatch):
    frame = pd.DataFrame({"reward": 0, "obs": [f"user{index}" for index in range(1001)]})
    assert "`obs` has 1,001 different values, and the limit is 1,000" in refusal(frame)
    monkeypatch.setattr(limits, "MAX_VALUES", 9999)
    assert "10,000 values or more" in refusal(frame[:100])
