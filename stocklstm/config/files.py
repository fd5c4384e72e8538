"""Find and read YAML configs, with errors that name the file and the line."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from stocklstm import console
from stocklstm.errors import UserError
from stocklstm.storage import FORMAT_VERSIONS, plain, read_bytes
from stocklstm.user_files import detect_encoding

SECTION_NAMES = ("data", "model", "trainer")
_VERSION = FORMAT_VERSIONS["config"]
_PACKAGE = Path(__file__).parent.parent
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


@dataclass(frozen=True)
class ConfigFile:
    path: Path
    values: dict[str, Any]  # by dotted key, such as data.path
    lines: dict[str, int]


def find_config(name: str) -> Path:
    """A file, or else a shipped config: `v100`, `v100.yaml` and `configs/v100.yaml` work from any folder."""
    path = Path(name).expanduser()
    if path.exists() and not path.is_dir():
        return path
    shipped = SHIPPED / f"{path.name.removesuffix('.yaml')}.yaml"
    if path.parent in (Path(), Path("configs")) and shipped.is_file():
        return shipped
    names = ", ".join(sorted(file.stem for file in SHIPPED.glob("*.yaml")))
    raise UserError(f"{name}: no such config file. Check the path, or name a shipped config: {names}.")


def read_config(name: str) -> ConfigFile:
    path = find_config(name)
    content = read_bytes(path)
    text = "\n".join(line.rstrip() for line in content.decode(detect_encoding(content), "replace").splitlines())
    try:
        root = yaml.compose(text, yaml.SafeLoader)
        nested = yaml.load(text, _Loader) or {}
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or str(error).splitlines()[0]
        place = f"{path}, line {mark.line + 1}" if mark else path
        raise UserError(f"{place}: not valid YAML: {cause}. Write `key: value`, and indent with spaces.") from error
    if not isinstance(nested, dict):
        raise UserError(f"{path}: not a config. It needs `key: value` lines, under data:, model: and trainer:.")
    if not nested:
        console.warn(f"{path} sets nothing.")
    values = flattened(nested)
    version = values.pop("format_version", _VERSION)
    if version not in (_VERSION, str(_VERSION)):
        fix = "Upgrade stocklstm."
        raise UserError(f"{path}: its format is version {version}, and this stocklstm reads {_VERSION}. {fix}")
    return ConfigFile(path, values, _key_lines(path, root) if root and nested else {})


def flattened(content: dict[Any, Any]) -> dict[str, Any]:
    """{"data": {"path": p}} as {"data.path": p}."""
    values: dict[str, Any] = {}
    for key, value in content.items():
        if key in SECTION_NAMES and (isinstance(value, dict) or value is None):
            values |= {f"{key}.{inner}": item for inner, item in (value or {}).items()}
        else:
            values[str(key)] = value
    return values


def config_text(values: dict[str, Any], comment: str) -> str:
    """A config file that sets these dotted keys."""
    nested: dict[str, Any] = {"format_version": _VERSION}
    for key, value in values.items():
        section, _, inner = key.partition(".")
        nested[section] = nested.get(section, {}) | {inner: value} if inner else value
    return "".join(f"# {line}\n" for line in comment.splitlines()) + yaml.safe_dump(nested, sort_keys=False)


def as_argument(value: Any) -> str:
    """A value as it is written on the command line."""
    value = plain(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return json.dumps(value, default=str) if value is None or isinstance(value, bool | list | dict) else str(value)


class _Loader(yaml.SafeLoader):
    """Unlike plain YAML, it reads 1e-3 as a number, and leaves dates as text for the options to check."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), "-+0123456789")


def _key_lines(path: Path, node: yaml.Node, prefix: str = "") -> dict[str, int]:
    lines: dict[str, int] = {}
    for key_node, value_node in node.value:
        key, line = f"{prefix}{key_node.value}", key_node.start_mark.line + 1
        if key in lines:  # YAML would silently keep the last one
            raise UserError(f"{path}, line {line}: {key!r} is already set on line {lines[key]}. Keep one of them.")
        lines[key] = line
        if key in SECTION_NAMES and isinstance(value_node, yaml.MappingNode):
            lines |= _key_lines(path, value_node, f"{key}.")
    return lines
