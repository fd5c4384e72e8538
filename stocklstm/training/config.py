"""Config files and command-line options, parsed by LightningCLI."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import pandas as pd
from lightning.pytorch import Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from stocklstm.data.cache import data_name, store_frame
from stocklstm.data.options import DataOptions
from stocklstm.errors import UserError, suggestion
from stocklstm.model import StockLSTM
from stocklstm.storage import plain
from stocklstm.training.config_files import CONFIG_VERSION, SECTIONS, SHIPPED, ConfigFile, flattened, read_config
from stocklstm.training.options import TRAINER_DEFAULTS, RunOptions

Options = TypeVar("Options")
ConfigSource = str | os.PathLike | Sequence[str | os.PathLike] | Mapping[str, Any] | None
Overrides = Mapping[str, Any] | Sequence[str] | None


class _Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        """One line in place of the usage text and a tree of type errors."""
        message = message.removeprefix('Parser key "config":')
        key = re.search(r'Parser key "([^"]+)"', message)
        action = next((action for action in self._actions if key and action.dest == key[1]), None)
        if action is None:
            raise UserError(" ".join(message.split())[:400])
        value = re.search(r"(?:Given value|Got value): (.*)", message)
        expected = re.sub(r"\b(?:[a-z_]+\.)+|<class '|'>", "", str(getattr(action, "_typehint", "")))
        detail = f"Give: {expected}." if len(expected) < 90 else " ".join(message.split())[:300]
        if re.match(r"(Optional\[)?(list|Sequence)", expected):
            detail = "Give a list in square brackets, such as [a,b] or [3]."
        raise UserError(f"--{action.dest} cannot be {value[1][:80] if value else 'that'}. {detail}")


class Config(LightningCLI):
    """The parsed options of one command. Objects are made later, when the hardware and the run folder are known."""

    def __init__(self, args: Sequence[str], command: str = "fit", extra: type | None = None) -> None:
        """`extra` is a dataclass of the command's own options."""
        self.args, self.command, self._extra = list(args), command, extra
        self.files: list[ConfigFile] = []
        super().__init__(
            StockLSTM,
            save_config_callback=None,
            trainer_defaults=TRAINER_DEFAULTS,
            seed_everything_default=0,
            parser_class=_Parser,
            parser_kwargs={
                "prog": f"stocklstm {command}",
                "description": "Later configs and options override earlier ones. docs/options.md explains each.",
                "allow_abbrev": False,
                "dump_header": None,
            },
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        for options in filter(None, (self._extra, RunOptions)):
            parser.add_class_arguments(options, instantiate=False)
        parser.add_class_arguments(DataOptions, "data", instantiate=False)
        parser.add_class_arguments(StockLSTM, "model", instantiate=False, skip={"num_features", "num_classes"})
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.set_defaults({f"trainer.{key}": value for key, value in self.trainer_defaults.items()})

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self._words: list[str] = []
        words = iter(self.args)
        for word in words:
            option, equals, value = word.partition("=")
            if option in ("--config", "-c"):
                self._words.append(self._checked_file(value if equals else next(words, "")))
                continue
            if option.startswith("--"):
                self.require_known(option[2:].removesuffix("+"))
            if option.partition(".")[0] == "--search":
                word = self._search_word(option.partition(".")[2], value if equals else next(words, ""))
            self._words.append(word)
        self.config = parser.parse_args(self._words)
        for action in parser._actions:  # the parser lets a key with no value through, whatever its type
            hint = str(getattr(action, "_typehint", None))
            if self.config.get(action.dest, "") is None and "None" not in hint and "Optional" not in hint:
                places = [
                    f"{file.path}, line {file.lines[action.dest]}: " for file in self.files if action.dest in file.lines
                ]
                raise UserError(f"{''.join(places[-1:])}--{action.dest} has no value. Give one, or remove the key.")

    def _set_seed(self) -> None:
        """Seeding waits until a checkpoint has had its say."""

    def instantiate_classes(self) -> None:
        """`assembly` makes the objects."""

    def __getitem__(self, key: str) -> Any:
        return self.config[key]

    def inherit(self, saved: Mapping[str, Any]) -> None:
        """Put a checkpoint's options beneath the user's, which therefore always win."""
        self.config = self.parser.parse_args([f"--config={json.dumps(saved)}", *self._words])

    def is_from_shipped_config(self, key: str) -> bool:
        """True if nothing sets the key but configs named like the shipped ones, which change with each release."""
        typed = any(word.partition("=")[0] in (f"--{key}", f"--{key.partition('.')[0]}") for word in self.args)
        return not typed and all((SHIPPED / file.path.name).exists() for file in self.files if key in file.values)

    def options(self, kind: type[Options]) -> Options:
        return kind(**{field.name: self[field.name] for field in fields(kind)})  # type: ignore[arg-type]

    @property
    def run(self) -> RunOptions:
        return self.options(RunOptions)

    @property
    def data(self) -> DataOptions:
        return DataOptions(**self["data"].as_dict())

    @property
    def name(self) -> str:
        name = self.run.name or f"{self.files[0].path.stem if self.files else 'default'}-{data_name(self['data.path'])}"
        return f"{name}-fast_dev_run" if self["trainer.fast_dev_run"] else str(name)  # or it would hide the real run

    @property
    def root(self) -> Path:
        return Path(self["trainer.default_root_dir"] or ".").expanduser()

    def as_yaml(self) -> str:
        """All that shapes training. Given to --config, it starts the same run afresh."""
        config = self.config.clone()
        for key in ["ckpt_path", *(field.name for field in (fields(self._extra) if self._extra else ()))]:
            config.pop(key)
        return f"format_version: {CONFIG_VERSION}\n{self.parser.dump(config, skip_none=False, skip_validation=True)}"

    def trainer_arguments(self) -> dict[str, Any]:
        """With the user's loggers, callbacks and plugins instantiated."""
        return vars(self.parser.instantiate_classes(self.config)["trainer"])

    def _checked_file(self, name: str) -> str:
        file = read_config(name)
        self.files.append(file)
        for key in file.values:
            self.require_known(key.removesuffix("+"), f"{file.path}, line {file.lines.get(key, 1)}: ")
        word = f"--config={json.dumps(file.values, default=str)}"
        try:
            self.parser.parse_args([word], defaults=False)
        except UserError as error:
            line = file.lines.get(str(error).split()[0].removeprefix("--"))
            raise UserError(f"{file.path}{f', line {line}' if line else ''}: {error}") from error
        return word

    def _search_word(self, key: str, value: str) -> str:
        """The whole search so far. The parser would let --search.model.b replace --search.model.a."""
        if not key:
            return f"--search={value}"
        earlier = [word for word in self._words if word.startswith(("--config=", "--search="))]
        space = self.parser.parse_args([*earlier, f"--search.added={value}"], defaults=False)["search"]
        added = space.pop("added")
        return f"--search={json.dumps(flattened(space) | {key: added})}"

    def require_known(self, key: str, place: str = "") -> None:
        known = [option[2:] for option in self.parser._option_string_actions if option[-1] != "+" and option[1] == "-"]
        parts = key.split(".")
        if (
            key in known
            or (len(parts) > 2 and ".".join(parts[:2]) in known)
            or (parts[0] in known and parts[0] not in SECTIONS)
        ):
            return
        elsewhere = [option for option in known if option.rpartition(".")[2] == parts[-1]]
        hint = f" Did you mean {elsewhere[0]!r}?" if elsewhere else suggestion(key, set(known) - set(SECTIONS))
        raise UserError(f"{place}unknown option {key!r}.{hint} `stocklstm {self.command} --help` lists them.")


def arguments(config: ConfigSource, overrides: Overrides) -> list[str]:
    """The command line that a call from Python stands for."""
    if isinstance(config, pd.DataFrame) or isinstance(overrides, pd.DataFrame):
        raise UserError('A DataFrame goes under its key: stocklstm.fit("cpu", {"data.path": frame}).')
    if isinstance(config, Mapping):
        words = arguments(None, config)
    else:
        names = [config] if isinstance(config, str | os.PathLike) else config or []
        words = [f"--config={os.fspath(name)}" for name in names]
    if not isinstance(overrides, Mapping):
        return [*words, *([overrides] if isinstance(overrides, str) else overrides or [])]
    values = flattened(dict(overrides))
    frame = values.pop("data.path") if isinstance(values.get("data.path"), pd.DataFrame) else None
    words += [f"--{key}={_as_word(value)}" for key, value in values.items()]
    return words if frame is None else [*words, f"--data.path={store_frame(frame, Config(words).data.cache)}"]


def _as_word(value: Any) -> str:
    value = plain(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return json.dumps(value, default=str) if value is None or isinstance(value, bool | list | dict) else str(value)
