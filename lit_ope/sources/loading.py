"""Any SOURCE in, `Episodes` out. Each reader, and its library, is imported only for a source that needs it."""

import csv
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np

from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import InputError, require
from lit_ope.core.names import indices_of, listed
from lit_ope.sources import download
from lit_ope.sources.continuing import in_windows
from lit_ope.sources.d3rlpy_reader import from_d3rlpy, is_d3rlpy, read_d3rlpy
from lit_ope.sources.d4rl import read_d4rl
from lit_ope.sources.demonstrations import is_imitation, is_robomimic, read_imitation, read_robomimic
from lit_ope.sources.fillers import without_fillers
from lit_ope.sources.steps import without_placeholder_propensities
from lit_ope.sources.tables.roles import ROW, Columns, Roles, parse_columns, setting

if TYPE_CHECKING:
    from d3rlpy.dataset import ReplayBufferBase
    from minari import MinariDataset
    from pandas import DataFrame

    from lit_ope.sources.tables.table import Table

Source: TypeAlias = Union[str, os.PathLike[str], Episodes, "DataFrame", "MinariDataset", "ReplayBufferBase"]

# What the libraries raise on a file that is cut off or holds something other than it should.
DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    LookupError,
    TypeError,
    NotImplementedError,
    csv.Error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    zlib.error,
)


def load_episodes(source: Source, columns: Columns = None, horizon: int | None = None) -> Episodes:
    """Read a log. `columns` names a table's columns by role: `{"reward": "click"}` or `"reward=click"`.

    With a `horizon`, a log that is one long episode is cut into windows of that many steps.
    """
    named = parse_columns(columns)
    is_name = isinstance(source, str | os.PathLike)
    with naming(str(source) if is_name else f"the {type(source).__name__}"):
        if isinstance(source, Episodes):
            log = _with_qualities(source, named)
        elif isinstance(
            content := _read_name(str(source), named) if is_name else _read_object(source, named), Episodes
        ):
            log = without_placeholder_propensities(_as_named(content, named))
        else:
            from lit_ope.sources.tables.table_episodes import episodes_from_table

            log = without_placeholder_propensities(episodes_from_table(content, named, horizon))
    if window := setting(named, "window") or (horizon and len(log) == 1 and log.steps >= 2 * horizon and horizon):
        return in_windows(log, int(window))
    return log


def _as_named(log: Episodes, named: Roles) -> Episodes:
    """What --columns can say of a source that has no columns."""
    if named.keys() - {"continuous_action", "window", "ends", "time", "exogenous", "fillers", "pair", "minimize"}:
        raise InputError("--columns is for tables and npz files, and this is neither. Leave it out.")
    log = _with_qualities(log, named)
    if "continuous_action" in named:
        return replace(log, action_count=None, schema=replace(log.schema, action_names=()))
    if log.action_count is not None and log.env_id is None and not log.action_names:
        note = f"The actions are whole numbers, so they are taken as {len(np.unique(log.action_rows)):,} choices."
        advice = "If they are amounts, pass --columns continuous_action=actions."
        return replace(log, notes=(*log.notes, f"{note} {advice}"))
    return log


def _with_qualities(log: Episodes, named: Roles) -> Episodes:
    """`time=` and `exogenous=` for a source that is no table. Its observations are called obs_0, obs_1 and so on."""
    if "time" in named:
        require(named["time"] in ([], [ROW]), "it has no column of times. If it is in time order, give time=row.")
        log = replace(log, times=np.arange(len(log)) if named["time"] else None, order_is_explained=True)
    results = [log.reward_name, *log.outcomes]
    require(set(named.get("minimize", ())) <= set(results), f"--columns minimize= takes only {listed(results)}.")
    if stated := {role: names for role, names in named.items() if role in {"pair", "minimize"}}:
        log = replace(log, schema=replace(log.schema, roles={**log.schema.roles, **stated}))
    if wanted := named.get("exogenous"):
        held = log.schema.or_numbered(log.observation_dim).names
        found = [place for place in indices_of(wanted, held) if place is not None]
        require(len(found) == len(wanted), f"--columns exogenous= names other columns than {listed(held)}.")
        log = replace(log, exogenous=tuple(found))
    return log


@contextmanager
def naming(source: str) -> Iterator[None]:
    """Turn a failure to read into one message that starts with the source."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from error
    except MemoryError as error:
        raise InputError(f"{source}: it does not fit in memory. Give fewer episodes or features.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{source}: its text is not all in one encoding ({error}). Save it as UTF-8.") from error
    except DAMAGE as error:
        raise InputError(
            f"{source}: it cannot be read ({error}). Check that it is whole and of the kind that its name says."
        ) from error


def _read_name(name: str, named: Roles) -> "Episodes | Table":
    if name == "pendulum":
        from lit_ope.envs.pendulum import pendulum_episodes

        return pendulum_episodes()
    if name in download.SHA256:
        return replace(_read_hdf5(download.fetch_d4rl(name), named), env_id=download.d4rl_env_id(name))
    path = Path(name).expanduser()
    if is_imitation(path):
        return read_imitation(path)
    is_minari = any((folder / "metadata.json").is_file() for folder in (path, path / "data"))
    if path.is_file() or (path.is_dir() and not is_minari and any(path.rglob("*.parquet"))):
        return _read_file(path, named)
    if path.is_dir() or re.fullmatch(r"([-\w]+/)*[-\w]+-v\d+", name):
        from lit_ope.sources.minari_reader import find_minari, read_minari

        if folder := path if path.is_dir() else find_minari(name):
            return read_minari(folder)
    raise InputError(
        "there is no such file or dataset. Give a path, `pendulum`, a Minari id, or a D4RL name: "
        "{hopper,halfcheetah,walker2d}-{medium,medium-replay,medium-expert}-v2."
    )


def _read_file(path: Path, named: Roles) -> "Episodes | Table":
    import h5py

    if path.suffix.lower() in (".h5", ".hdf5") or h5py.is_hdf5(path):
        with h5py.File(path, "r") as file:
            if np.prod(getattr(file.get("rewards"), "shape", ())[1:2]) > 1:  # steps by environments
                from lit_ope.sources.tables.npz_reader import from_arrays

                arrays = {key: part for key, part in file.items() if hasattr(part, "shape")}
                return from_arrays({key: (part.shape, part.dtype) for key, part in arrays.items()}, arrays, named)
        return _read_hdf5(path, named)
    from lit_ope.sources.tables.table_formats import read_table

    return read_table(path, named)


def _read_hdf5(path: Path, named: Roles) -> Episodes:
    import h5py

    with h5py.File(path, "r") as file:
        if is_robomimic(file):
            return read_robomimic(file)
        if is_d3rlpy(file):
            return read_d3rlpy(file)
        return without_fillers(read_d4rl(file, trust_flags="ends" in named), None, setting(named, "fillers"))


def _read_object(source: Any, named: Roles) -> "Episodes | Table":
    # By name, so that telling one library's object from another's imports neither.
    kinds = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(source).__mro__}
    if ("pandas", "DataFrame") in kinds:
        from lit_ope.sources.tables.table_formats import from_frame

        return from_frame(source, named)
    if ("minari", "MinariDataset") in kinds:
        from lit_ope.sources.minari_reader import from_minari

        return from_minari(source)
    if ("d3rlpy", "ReplayBufferBase") in kinds:
        return from_d3rlpy(source)
    raise InputError("this is not a source. Give a name, a path, Episodes, a DataFrame, or a Minari or d3rlpy dataset.")
