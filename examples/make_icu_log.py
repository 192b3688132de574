"""Writes icu.csv: a made-up log of 6,000 stays, with the gaps, text and censoring of a real export."""

from collections.abc import Callable

import numpy as np
import pandas as pd

WARDS, DOSES = np.array(["cardiac", "medical", "surgical"]), np.array([0, 5, 10, 20, 40])
LABS = [
    f"lab_{name}"
    for name in [
        "lactate",
        "creatinine",
        "bilirubin",
        "platelets",
        "wbc",
        "sodium",
        "potassium",
        "glucose",
        "urea",
        "crp",
    ]
]


def clinicians(rows: pd.DataFrame, rng: np.random.Generator) -> np.ndarray:
    """They try every dose, and favour the low ones."""
    return rng.choice(DOSES, len(rows), p=[0.3, 0.25, 0.15, 0.15, 0.15])


def simulate(dose_for: Callable[..., np.ndarray], stays: int, seed: int = 0) -> pd.DataFrame:
    """Lactate follows the illness. A dose of 20 lowers it most, except on the cardiac ward, where 5 does."""
    rng, rounds = np.random.default_rng(seed), []
    patient, illness, ward = np.arange(stays), rng.normal(0, 0.5, stays), rng.choice(WARDS, stays)
    admitted = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300 * 24, size=stays), "h")
    for step in range(6):
        labs = rng.normal(size=(len(patient), len(LABS)))
        labs[:, 0] = 2 + illness + 0.1 * labs[:, 0]
        rows = pd.DataFrame(np.where(rng.random(labs.shape) < 0.15, np.nan, labs.round(2)), columns=LABS)
        rows = rows.assign(
            patient_id=patient, time=admitted[patient] + pd.Timedelta(hours=8 * step), ward=ward[patient]
        )
        dose = dose_for(rows, rng)
        misfit = np.abs(np.searchsorted(DOSES, dose) - np.where(ward[patient] == "cardiac", 1, 3))
        illness = illness + 0.3 * (misfit - 1.5) + rng.normal(0, 0.1, len(patient))
        ended = (step == 5) | (rng.random(len(patient)) < 0.25)
        survived = rng.random(len(patient)) < 1 / (1 + np.exp(2 * illness))
        rounds.append(
            rows.assign(dose=dose, survived=np.where(ended, survived, np.nan), ended=np.where(ended, "Y", "N"))
        )
        patient, illness = patient[~ended], illness[~ended]
    return pd.concat(rounds, ignore_index=True)


if __name__ == "__main__":
    log = simulate(clinicians, 6000)
    rounds_seen = np.random.default_rng(1).geometric(0.09, 6000)  # a fifth are transferred, with no outcome
    log[log.groupby("patient_id").cumcount() < rounds_seen[log.patient_id]].to_csv("icu.csv", index=False)
