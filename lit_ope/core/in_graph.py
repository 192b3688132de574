"""A `Schema`'s rules for blanks and for eligibility, on tensors: an exported graph holds them."""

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


def open_actions(observations: Tensor, spaces: Spaces) -> Tensor | None:
    """bool [..., actions]: which are eligible, where the log says. A simulated state keeps its likeliest one open."""
    if (feature := spaces.schema.eligible) is None:
        return None
    places = observations[..., spaces.schema.places[feature]]
    is_open = places >= places.amax(dim=-1, keepdim=True).clamp(max=0.5)
    order = [feature.labels.index(label) if label in feature.labels else -1 for label in spaces.action_labels]
    return torch.cat([is_open, torch.zeros_like(is_open[..., :1])], dim=-1)[..., order]


def masked(scores: Tensor, observations: Tensor, spaces: Spaces) -> Tensor:
    """The `scores` or logits [..., actions], with the least possible for each action that is not eligible."""
    is_open = open_actions(observations, spaces)
    return scores if is_open is None else scores.masked_fill(~is_open, -1e30)
