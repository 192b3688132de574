"""`column:NAME`: a candidate's probability of each logged action, read from the log."""

import numpy as np

from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import InputError
from lit_ope.core.policy import LoggedProbabilities

ROUNDING = 1e-6  # a float32 softmax can pass 1 by this much


def column_probabilities(name: str, episodes: Episodes) -> LoggedProbabilities:
    values = np.asarray(episodes.columns[_find(name.strip(), episodes)], np.float64)
    faults = [
        (~np.isfinite(values), "Fill in the candidate's probability of the logged action."),
        (values < 0, "A probability cannot be negative. If these are logarithms, give their exponentials."),
    ]
    if episodes.action_count is not None:
        faults.append((values > 1 + ROUNDING, "The actions are discrete, so give probabilities from 0 to 1."))
    for bad, fix in faults:
        if bad.any():
            row = int(bad.argmax())
            where = (
                f"row {row} (episode {episodes.episode_index[row]}, step {episodes.timesteps[row]}, counting from 0)"
            )
            raise InputError(f"column:{name}: {where} holds {values[row]:g}. {fix}")
    return LoggedProbabilities(values)


def _find(name: str, episodes: Episodes) -> str:
    if name in episodes.columns:
        return name
    matches = [column for column in episodes.columns if column.casefold() == name.casefold()]
    if len(matches) == 1:
        return matches[0]
    if not episodes.columns:
        raise InputError(f"column:{name}: the log has no spare numeric columns. Give a table with this column.")
    raise InputError(
        f"column:{name}: the log has no numeric column of exactly that name. "
        f"Give one of: {', '.join(matches or episodes.columns)}."
    )
