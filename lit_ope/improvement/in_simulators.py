"""The improver for logs whose dynamics can be learned well: an actor trains in simulators of them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch.distributions import Categorical

from lit_ope.core.episodes import Ending, Episodes, offsets_from_lengths
from lit_ope.core.seeding import derive_seed, seeded
from lit_ope.evaluation.confounding import confounding_objections
from lit_ope.evaluation.limits import Limit
from lit_ope.improvement.actor_critic import CYCLE, ActorCritic
from lit_ope.improvement.improver import Improver, Lesson, Task, Teacher
from lit_ope.improvement.obstacles import NoGain
from lit_ope.improvement.options import ImproveOptions
from lit_ope.improvement.penalized_mdp import PenalizedMDP
from lit_ope.improvement.selection import Selection
from lit_ope.nuisance.cache import ModelCache
from lit_ope.simulation.coverage import Coverage, fit_behavior
from lit_ope.simulation.learned import ACTOR_PRESETS, LearnedSimulator
from lit_ope.simulation.rollouts import Simulation, Steps
from lit_ope.simulation.simulator import Ensemble
from lit_ope.training.stages import Stages

SELECTIONS = 8
LESSON_STEPS, NOISES = 120_000, (0.05, 0.2)  # simulated steps for each level of noise
# The Trainer's arguments that say where a stage runs. The others are about the transformer's training.
PLACEMENT = ("accelerator", "devices", "strategy", "num_nodes", "precision", "plugins", "logger", "enable_progress_bar")
NO_SUPPORTED_ACTOR = "Every optimised policy failed the checks: it strayed too far from the logged states and actions."


def training_simulator(task: Task) -> Ensemble:
    """The user's, or else learned ones. Their seed is not that of the gate's."""
    study, how = task.evaluator.study, task.evaluator.how
    if how.simulator is not None:
        return how.simulator
    log = study.episodes.open_ended(study.horizon)
    cache = ModelCache(how.cache.trainer, derive_seed(study.seed, 7))
    simulator = LearnedSimulator.fit(log, cache, how.model_steps, ACTOR_PRESETS)
    if objections := confounding_objections(study, simulator.residuals):
        raise NoGain(" ".join(objections))
    return simulator.knowing(how.reward_function)


class SimulatorLearner(Improver):
    """Attributes:
    simulator: of the training episodes.
    """

    def __init__(self, simulator: Ensemble, stages: Stages, options: ImproveOptions) -> None:
        self.simulator, self.stages, self.options = simulator, stages, options

    def teacher(self, task: Task) -> Teacher:
        return lambda aims: self._lesson(task, aims)

    def _lesson(self, task: Task, aims: Sequence[Limit]) -> Lesson:
        study, cache, simulator = task.evaluator.study, task.evaluator.how.cache, self.simulator
        log = study.episodes.open_ended(study.horizon)
        states = simulator.states_of(log)
        coverage = Coverage(simulator, states, fit_behavior(log, cache), study.seed)
        mdp = PenalizedMDP(simulator, log, states, coverage)
        learner = ActorCritic(mdp, study.gamma, study.model_horizon, self.options.dpe, task.has_memory, aims)
        learner.seed = study.seed
        simulation = Simulation(simulator, log, study.gamma, study.model_horizon, study.seed)
        self._train(learner, simulation, coverage)
        if not learner.has_chosen:
            raise NoGain(NO_SUPPORTED_ACTOR)
        return _simulated_lesson(learner, replace(simulation, simulator=simulator.on(cache.device)))

    def _train(self, learner: ActorCritic, simulation: Simulation, coverage: Coverage) -> None:
        stages = self.stages
        # Selections and checkpoints fall at the ends of cycles, where no rollout is under way.
        cycles = math.ceil((self.options.steps or _usual_updates(self.simulator, simulation.log)) / CYCLE)
        every = CYCLE * math.ceil(cycles / SELECTIONS)
        settings = {name: value for name, value in stages.options.items() if name in PLACEMENT}
        settings["max_steps"] = every * math.ceil(cycles * CYCLE / every)
        settings |= {"limit_val_batches": 0, "log_every_n_steps": CYCLE}
        saving = min(CYCLE * math.ceil(stages.checkpoint_every / CYCLE), 5 * CYCLE)
        path, selection = stages.folder.checkpoint().with_stem("actor"), Selection(simulation, coverage, every)
        replace(stages, options=settings, checkpoint_every=saving).train(learner, "improve", path, [selection], CYCLE)


def _usual_updates(simulator: Ensemble, log: Episodes) -> int:
    """More for a larger simulator, and for a long log whose states are more than a table of levels."""
    summary = simulator.summary()
    if summary["preset"] == "large":
        return 4000
    return 2400 if log.steps >= 30_000 and "states that repeat" not in summary["next_state"] else 640


def _simulated_lesson(learner: ActorCritic, simulation: Simulation) -> Lesson:
    """The chosen actor's own actions, on episodes that it played with noise: they show how to recover from a slip."""
    log, simulator, actor = simulation.log, simulation.simulator, learner.chosen
    learner.to(simulator.device).mdp.place(simulator.device)
    is_policy = learner.is_stateless and not simulator.spaces.discrete
    nets = [actor.net, learner.cautious.net] if is_policy else []
    weights = [{name: value.cpu() for name, value in net.state_dict().items()} for net in nets]
    length = min(simulation.horizon, 4 * log.lengths.mean())
    count = int(np.clip(LESSON_STEPS // (simulator.members * length), 4, 20_000))
    rollouts, visited = [], []
    with seeded(simulation.seed, 8):
        for index, noise in enumerate(NOISES):
            starts = log.in_proportion(torch.randperm(len(log)).numpy(), count)
            running, steps, _ = simulation.steps(learner.policy(chosen=True, noise=noise), starts)
            rollouts.append(running + index * simulator.members * count)
            visited.append(steps)
    episode, order = torch.cat(rollouts).sort(stable=True)
    steps = Steps._make(torch.cat(parts)[order] for parts in zip(*visited, strict=True))
    teacher = learner.policy(chosen=True).distribution(
        *(x.to(simulator.device) for x in (steps.states, steps.timesteps))
    )
    if isinstance(teacher, Categorical):
        targets = teacher.probs.masked_fill(teacher.logits < -25, -torch.inf)
    else:
        targets = actor.in_task_units(teacher.mode)
    lengths = episode.bincount().numpy()
    episodes = Episodes(
        steps.rewards.numpy(),
        offsets_from_lengths(lengths),
        np.full(len(lengths), Ending.TERMINATED),
        simulator.observations(steps.states).numpy(),
        steps.actions.numpy(),
        action_count=log.action_count,
        schema=log.schema,
    )
    return Lesson(episodes, targets.cpu().numpy(), *weights)
