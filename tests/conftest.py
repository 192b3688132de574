import os

import pytest
import torch

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", ORT_DISABLE_TELEMETRY="1", OMP_NUM_THREADS="1")
torch.set_num_threads(1)  # the suite runs in two processes


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """No test reads or writes the user's caches or W&B settings."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("LIT_OPE_CACHE", "WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"):
            patch.setenv(name, str(tmp_path_factory.mktemp(name.lower())))
        yield
