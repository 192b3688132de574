"""Between observations with NaN for their blanks, and observations in which those are filled and flagged."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from lit_ope.core.errors import InputError
from lit_ope.core.names import FLAG_WORDS, indices_of, label, listed
from lit_ope.core.spaces import Spaces


def filled(observations: Tensor, spaces: Spaces) -> Tensor:
    """[..., observation_dim], from observations that already have their flags or from raw ones."""
    if not spaces.fills:
        return observations
    raw, flags = observations[..., : spaces.raw_dim], observations[..., spaces.raw_dim :]
    blank = raw.isnan()
    parts = [torch.where(blank, raw.new_tensor(spaces.fills), raw)]
    if spaces.gap_columns:
        parts.append(flags if flags.shape[-1] else blank[..., spaces.gap_columns].to(raw.dtype))
    return torch.cat(parts, dim=-1)


def with_blanks(observations: Tensor, spaces: Spaces) -> Tensor:
    """[..., raw_dim]: the inverse of `filled`."""
    raw, flags, columns = (
        observations[..., : spaces.raw_dim].clone(),
        observations[..., spaces.raw_dim :],
        spaces.gap_columns,
    )
    if flags.shape[-1]:
        raw[..., columns] = raw[..., columns].masked_fill(flags > 0.5, torch.nan)
    return raw


def rearranged(observations: Tensor, found: list[int], source: Spaces, target: Spaces) -> Tensor:
    """Observations of `source` as those of `target`, where `found` comes from `feature_indices`."""
    return filled(torch.nn.functional.pad(with_blanks(observations, source), (0, 1))[..., found], target)


def encoded_row(row: Mapping[str, Any], spaces: Spaces | None) -> list[float]:
    """A table's row as a raw observation."""
    if spaces is None or not spaces.observation_names:
        raise InputError("this policy does not know its columns' names. Give its observation as an array.")
    keys, values = list(row.keys()), []
    parts = [name.partition("=") for name in spaces.observation_names[: spaces.raw_dim]]
    for (column, is_category, category), place in zip(
        parts, indices_of([part[0] for part in parts], keys), strict=True
    ):
        if place is None:
            raise InputError(f"the row has no `{column}`, only {listed(keys)}.")
        cell = label(row[keys[place]])
        words = {"": math.nan, "none": math.nan, "<na>": math.nan, **FLAG_WORDS}
        values.append(float(cell == category if is_category else words.get(cell.lower(), cell)))
    return values
