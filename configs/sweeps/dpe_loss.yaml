# wandb sweep configs/sweeps/dpe_loss.yaml, then wandb agent SWEEP_ID. Report the winner on other seeds than these.
method: grid
metric:
  name: val/normalized_score
  goal: maximize
command: ["${env}", "${interpreter}", "-m", "lit_ope", "fit", "--config", "dpe_hopper", "${args}"]
parameters:
  seed_everything:
    values: [100, 101, 102]
  model.weighted:
    values: [advantage, loss]
  model.lookahead:
    values: [step, episode]
  model.beta:
    values: [0.2, 0.4, 1.0]
