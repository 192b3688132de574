"""What a user can say about the improvement stage."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from lit_ope.core.errors import require, require_positive


@dataclass(frozen=True)
class ImproveOptions:
    """The improvement stage.

    Args:
        enabled: whether the run has it.
        steps: updates of an actor that trains in simulators. Null follows the log's size.
        model_steps: updates of the learned simulators. Null leaves them to the preset.
        dpe: whether that actor's gradient uses the paper's fitted behaviour policy and weighted baseline.
        policy: what the run ends with. `auto` is a small network, or the transformer where history matters.
        limits: by outcome, the most that an episode's expected total may be if it is minimised, or else the least.
        improver: an `Improver` of your own, in place of ours. This and the next two may be `file.py:name`.
        reward_function: as in `evaluate`.
        simulator: as in `evaluate`.
    """

    enabled: bool = True
    steps: int | None = None
    model_steps: int | None = None
    dpe: bool = True
    policy: Literal["auto", "tree", "network", "transformer"] = "transformer"
    limits: dict[str, float] | None = None
    improver: Any = None
    reward_function: Any = None
    simulator: Any = None

    def __post_init__(self) -> None:
        require_positive(steps=self.steps, model_steps=self.model_steps)
        kinds = ("auto", "tree", "network", "transformer")
        require(self.policy in kinds, f"improve.policy is {self.policy!r}. Give one of: {', '.join(kinds)}.")
        require(isinstance(self.limits or {}, Mapping), 'give the limits by outcome: {"cost": 5}.')
