"""Find, read and write configs. An error names the file and the line."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from stocklstm.common import console
from stocklstm.common.errors import UserError
from stocklstm.common.storage import FORMAT_VERSIONS, read_bytes
from stocklstm.common.user_files import BACKSLASH_ADVICE, detect_encoding
from stocklstm.config.assignments import Origin, Source
from stocklstm.config.migrations import without_removed_options
from stocklstm.config.options import SECTION_NAMES
from stocklstm.config.value_types import TooExpansive, dump, load_words

_VERSION = FORMAT_VERSIONS["config"]
_MOST_BYTES = 1 << 20
_PACKAGE = Path(__file__).parent.parent
# A wheel holds the configs inside the package, and a clone beside it.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


@dataclass(frozen=True)
class ConfigFile:
    """The values of one config file, with the line of each."""

    path: Path
    values: dict[str, Any]  # by dotted key, such as data.path. They have no types yet.
    lines: dict[str, int]

    def origin_of(self, key: str) -> Origin:
        source = Source.SHIPPED_CONFIG if self._is_as_shipped(key) else Source.CONFIG
        return Origin(source, self.path, self.lines.get(key, 1))

    def _is_as_shipped(self, key: str) -> bool:
        """Tell whether the shipped config of this name has the same value. A clone has its own copies of those."""
        return key in self._shipped_values and self._shipped_values[key] == self.values[key]

    @cached_property
    def _shipped_values(self) -> dict[str, Any]:
        shipped = SHIPPED / self.path.name
        return read_config(str(shipped)).values if shipped.is_file() else {}


def find_config(name: str) -> Path:
    """Return the path of a file, or else of a shipped config.

    `v100`, `v100.yaml` and `configs/v100.yaml` work from any folder.
    """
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
    text = _read_text(path)
    try:
        content = load_words(text) or {}
        root = yaml.compose(text, yaml.SafeLoader)
    except TooExpansive as error:
        raise UserError(f"{path}: {error}") from None
    except yaml.YAMLError as error:
        raise _not_yaml(path, error) from error
    if not isinstance(content, dict):
        raise UserError(f"{path}: not a config. It needs `key: value` lines, under data:, model: and trainer:.")
    if root is None or not content:
        console.warn(f"{path} sets nothing.")
        return ConfigFile(path, {}, {})
    values = without_removed_options(flattened(content))
    version = str(values.pop("format_version", _VERSION))
    if version != str(_VERSION):
        fix = "Upgrade stocklstm."
        raise UserError(f"{path}: its format is version {version}, and this stocklstm reads {_VERSION}. {fix}")
    return ConfigFile(path, values, _key_lines(path, root))


def flattened(content: Mapping[Any, Any]) -> dict[str, Any]:
    """Turn sections into dotted keys: {"data": {"path": p}} into {"data.path": p}."""
    values: dict[str, Any] = {}
    for key, value in content.items():
        if key in SECTION_NAMES and value is None:
            continue
        if key in SECTION_NAMES and isinstance(value, Mapping):
            values |= {f"{key}.{inner}": item for inner, item in value.items()}
        else:
            values[str(key)] = value
    return values


def nested(values: Mapping[str, Any]) -> dict[str, Any]:
    """Turn dotted keys into sections: {"data.path": p} into {"data": {"path": p}}."""
    content: dict[str, Any] = {}
    for key, value in values.items():
        section, _, inner = key.partition(".")
        if inner:
            content.setdefault(section, {})[inner] = value
        else:
            content[key] = value
    return content


def config_text(values: Mapping[str, Any], comment: str = "") -> str:
    """Return the text of a config file that sets these dotted keys."""
    heading = "".join(f"# {line}\n" for line in comment.splitlines())
    return heading + dump({"format_version": _VERSION} | nested(values))


def _read_text(path: Path) -> str:
    content = read_bytes(path, _MOST_BYTES + 1)
    if len(content) > _MOST_BYTES:
        raise UserError(f"{path}: not a config, since it is over a megabyte. Give a file of data with --data.path.")
    text = content.decode(detect_encoding(content), "replace")
    # YAML refuses a tab at the end of a line, where no one can see it.
    return "\n".join(line.rstrip() for line in text.splitlines())


def _not_yaml(path: Path, error: yaml.YAMLError) -> UserError:
    place = str(path)
    cause = str(error).splitlines()[0]
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        place = f"{path}, line {error.problem_mark.line + 1}"
        cause = error.problem or cause
    fix = BACKSLASH_ADVICE if "escape" in cause else "Write `key: value`, and indent with spaces."
    return UserError(f"{place}: not valid YAML: {cause}. {fix}")


def _key_lines(path: Path, node: yaml.Node, prefix: str = "") -> dict[str, int]:
    """Return the line of each dotted key, and refuse a key that is set twice."""
    lines: dict[str, int] = {}
    for key_node, value_node in node.value:
        key = f"{prefix}{key_node.value}"
        line = key_node.start_mark.line + 1
        if key in lines:  # YAML would silently keep the last one
            raise UserError(f"{path}, line {line}: {key!r} is already set on line {lines[key]}. Keep one of them.")
        lines[key] = line
        if key in SECTION_NAMES and isinstance(value_node, yaml.MappingNode):
            lines |= _key_lines(path, value_node, f"{key}.")
    return lines
