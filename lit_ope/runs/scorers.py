"""Which callbacks score which model."""

from lit_ope.callbacks.base import Scorer
from lit_ope.callbacks.ope import LikelihoodCallback, OPECallback
from lit_ope.callbacks.rollouts import RolloutCallback
from lit_ope.callbacks.synthetic import SyntheticValueCallback
from lit_ope.models.base import Model
from lit_ope.models.decision_transformer import DPEDecisionTransformer
from lit_ope.models.reward_ddpm import RewardDDPM


def scorers_for(model: Model, rollouts: RolloutCallback) -> list[Scorer]:
    if isinstance(model, RewardDDPM):
        return [SyntheticValueCallback()]
    return [OPECallback() if isinstance(model, DPEDecisionTransformer) else LikelihoodCallback(), rollouts]
