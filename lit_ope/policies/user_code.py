"""`file.py:name` and `module:name`: the only policy forms that import anything."""

import hashlib
import importlib
import importlib.util
import sys
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from lit_ope.core.errors import InputError


def import_object(source: str, name: str) -> Any:
    file = Path(source).expanduser().resolve() if source.endswith(".py") else None
    if file and not file.is_file():
        raise InputError(f"{source}: there is no such file. Give the path of the file that defines `{name}`.")
    # As under `python file.py` or `python -m module`, neighbouring modules can be imported, now or at a later call.
    if (folder := str(file.parent if file else Path.cwd())) not in sys.path:
        sys.path.append(folder)
    importlib.invalidate_caches()
    try:
        module = _run_file(file) if file else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{source}: importing it raised {type(error).__name__}: {error}. Check that Python can import it."
        ) from error
    try:
        return attrgetter(name)(module)
    except AttributeError as error:
        raise InputError(f"{source}: it defines no `{name}`. Name a function or a Policy that it defines.") from error


def _run_file(file: Path) -> ModuleType:
    # Named after the whole path, so that two files called policy.py, or one called random.py, replace nothing.
    name = f"lit_ope_policy_{hashlib.sha256(bytes(file)).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec
    assert spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)  # dataclasses look their module up here
    spec.loader.exec_module(module)
    return module
