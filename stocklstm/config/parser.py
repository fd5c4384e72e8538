"""Parse one command's config files and options with jsonargparse, and say in one line what is wrong with them."""

import inspect
import json
import re
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

from jsonargparse import ArgumentError, ArgumentParser, Namespace
from lightning.pytorch import Trainer

from stocklstm import console
from stocklstm.config.commands import COMMAND_OPTIONS
from stocklstm.config.files import SECTION_NAMES, SHIPPED, ConfigFile, flattened, read_config
from stocklstm.config.options import (
    FORMER_VALUES,
    SECTIONS,
    DataOptions,
    ModelOptions,
    RunOptions,
    TrainerOptions,
    policy_of,
)
from stocklstm.config.policies import Options
from stocklstm.errors import UserError, suggestion
from stocklstm.storage import FORMAT_VERSIONS
from stocklstm.user_files import data_name

Section = TypeVar("Section", bound=Options)
_COMMAND_KEYS = {key for section in COMMAND_OPTIONS.values() for key in section.declared()}
_TYPE_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text", NoneType: "null"}
_TYPE_NAMES |= dict.fromkeys((list, Sequence), "a list in square brackets, such as [a,b] or [3]")
_TYPE_NAMES |= {dict: "names and values in braces, such as {a: 1}"}


@dataclass(frozen=True)
class _Given:
    """One value that the user gave."""

    key: str
    value: Any
    word: str  # a command-line argument that sets only this value, so that it can be parsed alone
    file: ConfigFile | None = None

    @property
    def place(self) -> str:
        return f"{self.file.path}, line {self.file.lines.get(self.key, 1)}: " if self.file else ""


class Config:
    """The options of one command. Objects are made from them later, when the hardware and the run folder are known."""

    def __init__(self, args: Sequence[str], command: str = "fit") -> None:
        self.args, self.command = list(args), command
        self._own = COMMAND_OPTIONS.get(command, Options)
        self._parser = _make_parser(command, self._own)
        self._types = {
            each.prefix + field.name: field.type for each in (self._own, *SECTIONS) for field in fields(each)
        }
        self._types |= {
            f"trainer.{key}": each.annotation for key, each in inspect.signature(Trainer).parameters.items()
        }
        self._files: list[ConfigFile] = []
        self._given: list[_Given] = []
        self._words: list[str] = []
        self._read(deque(self.args))
        self._values = self._parse(self._words)

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self._values[key] = value

    def section(self, kind: type[Section]) -> Section:
        return kind(**{field.name: self[kind.prefix + field.name] for field in fields(kind)})

    @property
    def run(self) -> RunOptions:
        return self.section(RunOptions)

    @property
    def data(self) -> DataOptions:
        return self.section(DataOptions)

    @property
    def name(self) -> str:
        stem = self._files[0].path.stem if self._files else "default"
        name = self.run.name or f"{stem}-{data_name(self['data.path'])}"
        return f"{name}-fast_dev_run" if self["trainer.fast_dev_run"] else str(name)  # so `last` skips a dev run

    @property
    def root(self) -> Path:
        return Path(self["trainer.default_root_dir"] or ".").expanduser()

    def inherit(self, saved: Mapping[str, Any]) -> None:
        """Put a checkpoint's options beneath the user's, which therefore always win."""
        self._values = self._parse([f"--config={json.dumps(saved)}", *self._words])

    def is_given(self, key: str) -> bool:
        return any(each.key.removesuffix("+") == key or each.key.startswith(f"{key}.") for each in self._given)

    def is_users(self, key: str) -> bool:
        """Given by the user, and not merely by a shipped config."""
        setters = [each for each in self._given if each.key in (key, key.partition(".")[0])]
        return not all(each.file and (SHIPPED / each.file.path.name).exists() for each in setters)

    def keep_former_values(self, stored_keys: Collection[str]) -> None:
        """A run or study older than an option keeps its `formerly` value, even if a shipped config now sets another."""
        for key, former in FORMER_VALUES.items():
            if (
                key not in stored_keys
                and not self.is_users(key)
                and not policy_of(key).per_machine
                and self[key] != former
            ):
                self[key] = former
                if self.is_given(key):
                    console.say(f"This was begun with {key} {former}, and keeps it whatever the config now says.")

    def as_yaml(self) -> str:
        """Every option that affects training, as YAML. Given to --config, it starts the same run afresh."""
        values = self._values.clone()
        for key in ["ckpt_path", *self._own.declared()]:
            values.pop(key)
        text = self._parser.dump(values, skip_none=False, skip_validation=True)
        return f"format_version: {FORMAT_VERSIONS['config']}\n{text}"

    def trainer_arguments(self) -> dict[str, Any]:
        """The Trainer's keyword arguments, with the user's loggers, callbacks and plugins instantiated."""
        return vars(self._parser.instantiate_classes(self._values)["trainer"])

    def require_known(self, key: str, place: str = "") -> None:
        parts = key.removesuffix("+").split(".")
        if {parts[0], ".".join(parts[:2])} & self._types.keys() or key in (*SECTION_NAMES, "config"):
            return
        elsewhere = [known for known in self._types if known.rpartition(".")[2] == parts[-1]]
        hint = f" Did you mean {elsewhere[0]!r}?" if elsewhere else suggestion(key, self._types)
        raise UserError(f"{place}unknown option {key!r}.{hint} `stocklstm {self.command} --help` lists them.")

    def _read(self, args: deque[str]) -> None:
        while args:
            flag, equals, value = (word := args.popleft()).partition("=")
            key = "config" if flag == "-c" else flag.removeprefix("--")
            if key == "print_config" or key.endswith(".help"):  # jsonargparse answers these itself
                self._words.append(word)
                continue
            if not flag.startswith("-"):
                raise UserError(f"{word!r} belongs to no option. Write --KEY=VALUE, and a list as [a,b].")
            self.require_known(key)
            if not equals:
                has_value = args and not args[0].startswith("--") and args[0] != "-c"
                if not has_value and self._types.get(key) is not bool:
                    raise UserError(f"{flag} has no value. Give one, as in {flag}=VALUE.")
                value = args.popleft() if has_value else "true"
            if key == "config":
                self._read_file(read_config(value))
            else:
                word = self._search_word(key, value) if key.startswith("search.") else f"--{key}={value}"
                self._given.append(_Given(key, value, word))
                self._words.append(word)

    def _read_file(self, file: ConfigFile) -> None:
        if others := [key for key in file.values if key in _COMMAND_KEYS and key not in self._types]:
            console.warn(f"{file.path}: `stocklstm {self.command}` does not use {', '.join(others)}.")
            file = replace(file, values={key: value for key, value in file.values.items() if key not in others})
        self._files.append(file)
        for key, value in file.values.items():
            self._given.append(_Given(key, value, f"--config={json.dumps({key: value}, default=str)}", file))
            self.require_known(key, self._given[-1].place)
        self._words.append(f"--config={json.dumps(file.values, default=str)}")

    def _search_word(self, key: str, value: str) -> str:
        """One --search argument with all keys so far, or jsonargparse would let --search.model.b drop model.a."""
        earlier = [word for word in self._words if word.startswith(("--config=", "--search="))]
        space = self._parse([*earlier, f"--search.added={value}"])["search"]
        added = space.pop("added")
        return f"--search={json.dumps(flattened(space) | {key.removeprefix('search.'): added})}"

    def _parse(self, words: list[str]) -> Namespace:
        try:
            values = self._parser.parse_args(words)
        except ArgumentError as error:
            raise self._explained(error) from error
        for given in reversed(self._given):  # jsonargparse lets a key with no value through, whatever its type
            if (
                given.key in self._types
                and values[given.key] is None
                and NoneType not in get_args(self._types[given.key])
            ):
                raise UserError(f"{given.place}--{given.key} has no value. Give one, or remove the key.")
        return values

    def _explained(self, error: ArgumentError) -> UserError:
        """jsonargparse gives a tree of type errors. Parsing each value alone finds the one to blame."""
        earlier: list[str] = []  # a callback's argument can only be parsed after its class
        for given in self._given:
            names = _type_names(self._types.get(given.key))
            try:
                self._parser.parse_args([given.word] if names else [*earlier, given.word], defaults=False)
            except ArgumentError as own_error:
                fix = f"Give {' or '.join(names)}." if names else _fix_for_object(given.key, own_error)
                return UserError(f"{given.place}--{given.key} cannot be {str(given.value)[:80]}. {fix}")
            earlier += [] if names else [given.word]
        return UserError(" ".join(str(error).split())[:300])


def _fix_for_object(key: str, error: ArgumentError) -> str:
    if key in SECTION_NAMES:
        return "Write `key: value` lines below it, with a space after each colon."
    if key.removesuffix("+") in ("trainer.callbacks", "trainer.logger"):
        causes = re.findall(r"(?:Option|Key|No module named|module|Unable to resolve) '?[^\n]*", str(error))
        cause = f"{causes[-1].strip('.')}. " if causes else ""
        return f"{cause}Give a class_path that can be imported, and its init_args."
    return "Check it against the option's entry in --help, or in the docs of Lightning's Trainer."


def _make_parser(command: str, own: type[Options]) -> ArgumentParser:
    parser = ArgumentParser(prog=f"stocklstm {command}", exit_on_error=False, allow_abbrev=False)
    parser.add_argument("--config", action="config")
    for section in (own, RunOptions, DataOptions, ModelOptions):
        parser.add_class_arguments(section, section.prefix.rstrip(".") or None, instantiate=False)
    parser.add_class_arguments(Trainer, "trainer", instantiate=False, fail_untyped=False, sub_configs=True)
    parser.set_defaults({key: declared.default for key, declared in TrainerOptions.declared().items()})
    return parser


def _type_names(hint: Any) -> list[str]:
    """What a value of this type is, in words. Nothing for a type that is no plain value, such as a callback."""
    kind = get_origin(hint) or hint
    if kind in (Union, UnionType):
        parts = [_type_names(part) for part in get_args(hint)]
        return list(dict.fromkeys(name for part in parts for name in part)) if all(parts) else []
    return [*map(str, get_args(hint))] if kind is Literal else [_TYPE_NAMES[kind]] if kind in _TYPE_NAMES else []
