"""The same episodes give the same `Episodes`, whichever format holds them and in whatever row order."""

import json
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.distributions import Categorical, Normal

import lit_ope
from lit_ope.core.episodes import Ending, Episodes, offsets_from_lengths
from lit_ope.core.spaces import Spaces
from lit_ope.data.conforming import conformed
from lit_ope.sources.loading import load_episodes
from lit_ope.sources.minari_writer import write_minari


@st.composite
def logs(draw):
    lengths = draw(st.lists(st.integers(1, 6), min_size=1, max_size=12))
    size, discrete = draw(st.integers(1, 12)), draw(st.booleans())
    rng, steps = np.random.default_rng(draw(st.integers(0, 2**32 - 1))), sum(lengths)
    scale = 10.0 ** draw(st.integers(-8, 8))
    return Episodes(
        rewards=rng.normal(size=steps) * scale,
        offsets=offsets_from_lengths(lengths),
        # Formats without ids can only tell that the last episode is unfinished.
        endings=np.append(rng.integers(2, size=len(lengths) - 1), draw(st.sampled_from(Ending))),
        observations=rng.normal(size=(steps, size)) * scale,
        actions=np.append(1, rng.integers(2, size=steps - 1)) if discrete else rng.uniform(-2, 2, (steps, 1)),
        final_observations=rng.normal(size=(len(lengths), size)),
        log_probs=-rng.exponential(size=steps),
        action_count=2 if discrete else None,
    )


def flat_arrays(episodes):
    ending = np.full(episodes.steps, Ending.UNFINISHED)
    ending[episodes.offsets[1:] - 1] = episodes.endings
    return {
        "observations": episodes.observations,
        "next_observations": episodes.next_observations(),
        "actions": episodes.actions,
        "rewards": episodes.rewards,
        "terminals": ending == Ending.TERMINATED,
        "timeouts": ending == Ending.TRUNCATED,
        "infos/action_log_probs": episodes.log_probs,
    }


def every_format(episodes, folder):
    arrays = flat_arrays(episodes)
    nested = pd.DataFrame(
        {
            "episode": [f"run{index}" for index in episodes.episode_index],
            "step": episodes.timesteps,
            "obs": arrays["observations"].tolist(),
            "next_obs": arrays["next_observations"].tolist(),
            "action": episodes.actions.ravel(),
            "reward": episodes.rewards,
            "terminated": arrays["terminals"],
            "truncated": arrays["timeouts"],
            "log_prob": episodes.log_probs,
        }
    ).sample(frac=1, random_state=0)
    spread = [pd.DataFrame(nested[name].tolist(), nested.index).add_prefix(f"{name}_") for name in ("obs", "next_obs")]
    wide = pd.concat([nested.drop(columns=["obs", "next_obs"]), *spread], axis=1).iloc[:, ::-1]
    wide["episode"] = episodes.episode_index[wide.index]

    nested.to_csv(folder / "nested.csv")
    nested.to_parquet(folder / "nested.parquet")
    (folder / "nested.jsonl").write_text("\n".join(map(json.dumps, nested.to_dict("records"))))
    wide.to_csv(folder / "wide.tsv.gz", sep="\t", index=False)
    wide.to_csv(folder / "german.csv", sep=";", decimal=",", index=False)
    wide.to_parquet(folder / "wide.parquet.gzip", compression="gzip")
    (folder / "array.json").write_text(json.dumps(nested.to_dict("records"), indent=1))
    (folder / "columns.json").write_text(json.dumps(wide.to_dict("list")))
    np.savez(folder / "flat.npz", **arrays)
    with h5py.File(folder / "d4rl.hdf5", "w") as file:
        file.update(arrays)
    write_minari(episodes, folder / "minari", "CartPole-v1" if episodes.action_count else "Pendulum-v1")
    return [nested, wide, *folder.iterdir()]


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(logs())
def test_every_format_gives_the_same_episodes(assert_same, episodes):
    with tempfile.TemporaryDirectory() as folder:
        for source in every_format(episodes, Path(folder)):
            assert_same(load_episodes(source), episodes)


@settings(max_examples=3, derandomize=True, deadline=None, database=None)
@given(logs().filter(lambda episodes: len(episodes) > 3))
def test_every_format_gives_the_same_estimates(episodes):
    def policy(observations):
        lean = observations[:, :1].tanh()
        return Categorical(logits=torch.cat([lean, -lean], dim=1)) if episodes.action_count else Normal(lean, 1.0)

    def values(source):
        report = lit_ope.evaluate(source, {"new": policy}, gamma=0.9, estimators="is,pdis,wis,pdwis", progress=False)
        return [estimate["value"] for estimate in report.results["policies"]["new"]["estimates"].values()]

    expected = values(episodes)
    with tempfile.TemporaryDirectory() as folder:
        for source in every_format(episodes, Path(folder)):
            np.testing.assert_allclose(values(source), expected, rtol=1e-6)


def test_episodes_pass_through_as_they_are():
    episodes = Episodes(np.ones(2), np.array([0, 2]), np.array([Ending.TRUNCATED]))
    assert load_episodes(episodes) is episodes


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 2**32 - 1), st.permutations(["obs_lab", "obs_ward", "obs_age"]))
def test_gaps_and_column_orders_agree_in_every_table_format(assert_same, seed, order):
    rng = np.random.default_rng(seed)
    clean = pd.DataFrame({"episode": np.repeat(range(6), 3), "step": np.tile(range(3), 6), "action": ["a", "b"] * 9})
    clean["reward"] = np.where(clean.step == 2, rng.integers(2, size=18), np.nan)
    clean["obs_lab"] = np.where(rng.permutation(18) < 6, np.nan, rng.normal(size=18).round(3))
    clean["obs_ward"], clean["obs_age"] = rng.permutation(["x", "y", None] * 6), rng.integers(90, size=18)
    expected, frame = (
        load_episodes(clean),
        clean[["reward", *order, "action", "step", "episode"]].sample(frac=1, random_state=0),
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        frame.to_csv(folder / "log.csv", index=False)
        frame.to_excel(folder / "log.xlsx", index=False)
        frame.to_json(folder / "records.json", orient="records")
        frame.to_json(folder / "default.json")
        frame.to_parquet(folder / "log.parquet")
        for path in folder.iterdir():
            assert_same(conformed(load_episodes(path), Spaces.of(expected)), expected)
