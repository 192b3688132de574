"""D4RL's v2 locomotion sets by name: a checked download into the cache."""

import sys
from pathlib import Path

from lit_ope.core.errors import InputError
from lit_ope.core.files import cache_dir

HOSTS = (
    "https://rail.eecs.berkeley.edu/datasets/offline_rl/gym_mujoco_v2/",
    "https://huggingface.co/datasets/imone/D4RL/resolve/main/",  # an unofficial mirror: the checksum vouches for it
)
# The data came from Gym's v2 environments, which no longer install.
ENV_IDS = {"hopper": "Hopper-v5", "halfcheetah": "HalfCheetah-v5", "walker2d": "Walker2d-v5"}
SHA256 = {
    "hopper-medium-v2": "5bdf1bc4a713c82941de44633df669b36c89850b652a25985166796d25cf71a0",
    "hopper-medium-expert-v2": "9d51ad87f8c905be3880d84c6140bcdb7fbf39a19e046a237f238ba34fec9e26",
    "hopper-medium-replay-v2": "e121c5f7c9857a307baa9edc6a2c3b48e85fedb9ac316ecddd0f48ca7ef4e39b",
    "walker2d-medium-v2": "cf00f43add04c17fdfc2958dd581dea0851b2e5bedbe6fda073758a8f841aeda",
    "walker2d-medium-expert-v2": "6b8d7f868c45bbaedf460be797fb7271b46dee6ebe45fe7a64319f2005b59a04",
    "walker2d-medium-replay-v2": "e75de96a4f77acf7d4e0d6fdf0d7ccb177c26c44bb4388e4fd99f543ccfa18db",
    "halfcheetah-medium-v2": "41324e8487a9556d8cfa4538827f8937f4d63dae3030825ebc9f3a726ed08ca0",
    "halfcheetah-medium-expert-v2": "015db75dae5bbe8e94029b71fa0bafc2073365df0c94744e71031189f3f79c06",
    "halfcheetah-medium-replay-v2": "48d494a4770c11f48260736dec090b78bdca8375647ed4d24bfa5b6610c7f683",
}


def d4rl_env_id(name: str) -> str:
    return ENV_IDS[name.split("-")[0]]


def fetch_d4rl(name: str) -> Path:
    """The cached file, downloaded first if it is missing or damaged."""
    import pooch
    from filelock import FileLock

    file_name = name.removesuffix("-v2").replace("-", "_") + "-v2.hdf5"
    folder, failures = cache_dir("d4rl"), []
    # pooch renames a checked file into place. The lock only saves a second process from downloading it too.
    with FileLock(folder / f"{file_name}.lock"):
        for url in (host + file_name for host in HOSTS):
            try:
                return Path(pooch.retrieve(url, SHA256[name], file_name, folder, progressbar=sys.stderr.isatty()))
            except OSError as error:  # the errors of `requests` are among these
                failures.append(f"{url} ({_cause(error)})")
            except ValueError:
                failures.append(f"{url} (wrong SHA-256)")
    raise InputError(
        f"the download failed from {' and from '.join(failures)}. Fetch the file another way and give its path "
        f"in place of the name (--data.source FILE, or --data FILE), or put it in {folder}."
    )


def _cause(error: OSError) -> str:
    response = getattr(error, "response", None)
    return f"HTTP {response.status_code}" if response is not None else error.strerror or type(error).__name__
