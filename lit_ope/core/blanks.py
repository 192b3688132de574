"""A `Schema`'s filling of blanks, and its inverse, on tensors: an exported graph holds them."""

import torch
from torch import Tensor

from lit_ope.core.spaces import Spaces


def filled(observations: Tensor, spaces: Spaces) -> Tensor:
    """[..., observation_dim], from observations that already have their flags or from raw ones."""
    schema = spaces.schema
    if not schema.fills:
        return observations
    raw, flags = observations[..., : spaces.raw_dim], observations[..., spaces.raw_dim :]
    blank = raw.isnan()
    parts = [torch.where(blank, raw.new_tensor(schema.fills), raw)]
    if schema.gaps:
        parts.append(flags if flags.shape[-1] else blank[..., list(schema.gaps)].to(raw.dtype))
    return torch.cat(parts, dim=-1)


def with_blanks(observations: Tensor, spaces: Spaces) -> Tensor:
    """[..., raw_dim]: the inverse of `filled`."""
    raw, flags = observations[..., : spaces.raw_dim].clone(), observations[..., spaces.raw_dim :]
    if flags.shape[-1]:
        gaps = list(spaces.schema.gaps)
        raw[..., gaps] = raw[..., gaps].masked_fill(flags > 0.5, torch.nan)
    return raw


def rearranged(observations: Tensor, found: list[int], source: Spaces, target: Spaces) -> Tensor:
    """Observations of `source` as those of `target`, where `found` comes from `Schema.places_in`."""
    return filled(torch.nn.functional.pad(with_blanks(observations, source), (0, 1))[..., found], target)
