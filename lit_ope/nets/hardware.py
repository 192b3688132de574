"""What the hardware is good at."""

from functools import cache

import torch


def has_fast_bf16(device_type: str) -> bool:
    if device_type == "cpu":
        capabilities = torch.cpu.get_capabilities()
        return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
    return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)


@cache
def has_slow_blas() -> bool:
    """Whether the processor has AVX-512 that MKL leaves unused, as it does on AMD's."""
    capabilities = torch.cpu.get_capabilities()
    amd = "AMD" in capabilities.get("cpu_name", "")
    return amd and bool(capabilities.get("avx512_f")) and torch.backends.mkl.is_available()
