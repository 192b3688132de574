"""Config parsing that `fit` and `test` share."""

from pathlib import Path
from typing import Any, NoReturn

import jsonargparse
from lightning.pytorch.cli import LightningArgumentParser

from lit_ope.core.errors import InputError

# Plain "omegaconf" mode would resolve ${...} before the command line's overrides.
PARSER_MODE = "omegaconf+"
jsonargparse.set_parsing_settings(omegaconf_absolute_to_relative_paths=True)


class Parser(LightningArgumentParser):
    def error(self, message: str, *_: Any, **__: Any) -> NoReturn:
        """One message, without the pages of usage."""
        raise InputError(f"{message.strip()}\nSee `{self.prog} --help` for the options.")

    def parse_path(self, path: Any, *args: Any, **kwargs: Any) -> jsonargparse.Namespace:
        try:
            return super().parse_path(path, *args, **kwargs)
        except UnicodeDecodeError as error:
            raise InputError(f"{path}: it is not {error.encoding} text. Save it as UTF-8.") from error
        except InputError as error:
            raise InputError(f"{path}: {error}") from error


def shipped_configs() -> Path:
    package = Path(__file__).parent.parent
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"  # wheel, or checkout


def with_config_paths(args: list[str]) -> list[str]:
    """Turn each `--config NAME` that is no file here into the path of the shipped config of that name."""
    resolved: list[str] = []
    for arg in args:
        if arg.startswith("--config="):
            resolved += ["--config", _config_path(arg.removeprefix("--config="))]
        else:
            resolved.append(_config_path(arg) if resolved[-1:] in (["--config"], ["-c"]) else arg)
    return resolved


def _config_path(name: str) -> str:
    path = Path(name)
    if path.is_file():
        return name
    shipped = {config.stem: config for config in sorted(shipped_configs().glob("*.yaml"))}
    if path.parent in (Path(), Path("configs")) and path.name.removesuffix(".yaml") in shipped:
        return str(shipped[path.stem])
    raise InputError(f"{name}: there is no such config. Give a YAML file, or one of: {', '.join(shipped)}.")


def changed_from_defaults(parser: jsonargparse.ArgumentParser, config: Any, section: str) -> list[str]:
    defaults = parser.get_defaults()[section]
    return [name for name, value in vars(config[section]).items() if value != defaults.get(name) and name[0] != "_"]
