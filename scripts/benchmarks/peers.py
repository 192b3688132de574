"""The peers' side of `speed.py`. It runs in their own environment and prints its result as JSON."""

import importlib
import importlib.util
import json
import sys
import time

import numpy as np


def scope_rl(path: str) -> dict[str, object]:
    from scope_rl.ope import discrete

    log = dict(np.load(path))
    shared = {"step_per_trajectory": int(log.pop("horizon")), "gamma": float(log.pop("gamma")), **log}
    names = (
        "TrajectoryWiseImportanceSampling",
        "PerDecisionImportanceSampling",
        "SelfNormalizedTIS",
        "SelfNormalizedPDIS",
    )
    estimators, began = [getattr(discrete, name)() for name in names], time.perf_counter()
    for estimator in estimators:
        estimator.estimate_interval(**shared, n_bootstrap_samples=2000, random_state=0)
    seconds = time.perf_counter() - began
    return {"seconds": seconds, "values": [estimator.estimate_policy_value(**shared) for estimator in estimators]}


def diffusion(updates: str) -> dict[str, object]:
    import torch

    # The package's __init__ imports torchvision, which its 1-D code does not need.
    spec = importlib.util.find_spec("denoising_diffusion_pytorch")
    assert spec is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    tool = importlib.import_module("denoising_diffusion_pytorch.denoising_diffusion_pytorch_1d")
    model = tool.GaussianDiffusion1D(tool.Unet1D(dim=64, dim_mults=(1, 2, 4, 8), channels=1), seq_length=128)
    optimizer, times = torch.optim.Adam(model.parameters(), 1e-4, fused=True), []
    for _ in range(int(updates)):
        optimizer.zero_grad()
        model(torch.rand(16, 1, 128)).backward()
        optimizer.step()
        times.append(time.perf_counter())
    return {"seconds": float(np.diff(times)[3:].mean()), "parameters": sum(p.numel() for p in model.parameters())}


if __name__ == "__main__":
    print(json.dumps({"scope_rl": scope_rl, "diffusion": diffusion}[sys.argv[1]](sys.argv[2])))
