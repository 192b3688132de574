"""Trains a transformer under a stock Lightning Trainer, and keeps the checkpoint with the best value.

python examples/bare_trainer.py log.csv [--steps 4000] [--devices 2]
"""

import argparse

import lightning
from lightning.pytorch.callbacks import ModelCheckpoint

import lit_ope

parser = argparse.ArgumentParser()
parser.add_argument("log")
parser.add_argument("--steps", type=int, default=4000)
parser.add_argument("--devices", type=int, default=1)
options = parser.parse_args()

model = lit_ope.DPEDecisionTransformer(warmup_steps=options.steps // 10)
data = lit_ope.TrajectoryDataModule(options.log, env_id=None)
best = ModelCheckpoint(monitor="val/ope/value", mode="max")
trainer = lightning.Trainer(
    max_steps=options.steps,
    val_check_interval=options.steps // 4,
    devices=options.devices,
    callbacks=[lit_ope.OPECallback(), best],
)
trainer.fit(model, datamodule=data)
trainer.test(model, datamodule=data)  # a dict with test/action_mse and ope/value
