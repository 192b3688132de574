"""Matrix products, by the fastest routes that torch has on a CPU."""

from typing import Any

import torch
from torch import Tensor, nn

from lit_ope.nets.hardware import has_slow_blas

# Below this batch, torch would not hand a convolution to oneDNN. Below this many rows, setting one up costs too much.
MIN_BATCH, MIN_ROWS = 16, 1024


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    """`torch.nn.functional.linear` of inputs [B, T, features].

    On AMD processors, torch's float32 products (MKL) run at half the speed of its convolutions (oneDNN). A convolution
    with a 1 by 1 kernel is the same product, and with the channels last it needs no copy.
    """
    # The ReLU comes before the result is reshaped: autograd would copy a view that was changed in place.
    finish = torch.relu_ if relu else lambda outputs: outputs
    if torch.compiler.is_compiling() or not _gains_from_convolution(inputs):
        return finish(nn.functional.linear(inputs.flatten(0, 1), weight, bias)).view(*inputs.shape[:2], len(weight))
    image = inputs.contiguous()[:, :, None].permute(0, 3, 1, 2)
    return finish(nn.functional.conv2d(image, weight[:, :, None, None], bias)).permute(0, 2, 3, 1).squeeze(2)


def _gains_from_convolution(inputs: Tensor) -> bool:
    plain_float32 = inputs.is_cpu and inputs.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return plain_float32 and len(inputs) >= MIN_BATCH and inputs.shape[:2].numel() >= MIN_ROWS and has_slow_blas()


class DotProducts(torch.autograd.Function):
    """`query @ key.mT`. Autograd would give the key a transposed gradient, which is slow to add to its others."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor) -> Tensor:
        ctx.save_for_backward(query, key)
        return torch.bmm(query, key.mT)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        query, key = ctx.saved_tensors
        return torch.bmm(gradient, key.to(gradient.dtype)), torch.bmm(gradient.mT, query.to(gradient.dtype))
