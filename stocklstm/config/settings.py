"""The options of one command, typed and frozen. Each knows where its value came from."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from stocklstm.common.errors import UserError
from stocklstm.common.storage import plain
from stocklstm.common.user_files import data_name
from stocklstm.config import lightning_options
from stocklstm.config.assigning import CONFIG, NETWORK, assign_all
from stocklstm.config.assignments import Assignment, Origin, Source
from stocklstm.config.commands import COMMANDS
from stocklstm.config.config_files import config_text
from stocklstm.config.declaration import Options
from stocklstm.config.lightning_options import is_lightnings
from stocklstm.config.options import NETWORKS, DataOptions, ModelOptions, RunOptions, TrainerOptions
from stocklstm.config.value_types import as_argument, meaning_of

Section = TypeVar("Section", bound=Options)


@dataclass(frozen=True)
class Settings:
    """The options of one command. `parsing` makes them from what the user wrote, and methods here derive others."""

    command: str
    assignments: tuple[Assignment, ...]  # a later one overrides an earlier one
    run: RunOptions
    data: DataOptions
    model: ModelOptions
    trainer: TrainerOptions  # `trainer_arguments` has its logger and callbacks
    own: Options  # those of this command alone

    @classmethod
    def of(cls, command: str, assignments: Sequence[Assignment] = ()) -> "Settings":
        """Build the settings that these assignments come to."""
        own = COMMANDS[command].own
        values = _assigned_values(command, assignments)
        shared = {key: value for key, value in values.items() if key not in own.declared()}
        return cls(
            command,
            tuple(assignments),
            run=_section(RunOptions, shared, assignments),
            data=_section(DataOptions, shared, assignments),
            model=_section(ModelOptions, shared, assignments),
            trainer=_section(TrainerOptions, shared, assignments),
            own=_section(own, values, assignments),
        )

    # Values

    def own_options(self, kind: type[Section]) -> Section:
        assert isinstance(self.own, kind)
        return self.own

    def __getitem__(self, key: str) -> Any:
        """Return a value by dotted key, for code that goes through many options. Other code reads the sections."""
        for section in (self.own, self.run, self.data, self.model, self.trainer):
            values = section.by_key()
            if key in values:
                return plain(values[key])
        raise KeyError(key)

    @property
    def name(self) -> str:
        """The name of the folder that holds the run's versions."""
        configs = [each.value for each in self.assignments if each.key == CONFIG]
        stem = Path(configs[0]).stem if configs else "default"
        name = self.run.name or f"{stem}-{data_name(self.data.path)}"
        return f"{name}-fast_dev_run" if self.is_dev_run else name  # so that --ckpt_path=last skips a dev run

    @property
    def root(self) -> Path:
        """The folder that holds the runs."""
        return Path(self.trainer.default_root_dir or ".").expanduser()

    @property
    def is_dev_run(self) -> bool:
        given = self._assignments_to("trainer.fast_dev_run")
        return bool(given and meaning_of(as_argument(given[-1].value)))

    @property
    def named_networks(self) -> list[str]:
        """The user's own classes that this command names, and so trusts."""
        named = [each.value for each in self._assignments_to(NETWORK) if each.origin.is_given]
        return [name for name in named if name not in NETWORKS]

    def trainer_arguments(self) -> dict[str, Any]:
        """Return the Trainer's keyword arguments, with the user's loggers, callbacks and plugins instantiated."""
        typed = {key: value for key, value in self.trainer.by_key().items() if not is_lightnings(key)}
        ours = {key.removeprefix("trainer."): value for key, value in typed.items()}
        return lightning_options.as_objects(self.assignments) | ours

    def run_values(self) -> dict[str, Any]:
        """Return every option that affects training, by dotted key. As a config, they start the same run afresh."""
        values = all_values(self.command, self.assignments)
        values |= self.data.by_key()  # it spells each date in one way
        left_out = {"ckpt_path", *self.own.declared()}
        return {key: value for key, value in values.items() if key not in left_out}

    def as_yaml(self) -> str:
        return config_text(self.run_values())

    # Origins

    def origin_of(self, key: str) -> Origin:
        assignments = self._assignments_to(key)
        return assignments[-1].origin if assignments else Origin(Source.DEFAULT)

    def is_given(self, key: str) -> bool:
        """Tell whether this command set the option: in a config, on the command line or from Python."""
        return any(each.origin.is_given for each in self._assignments_to(key))

    def is_users(self, key: str) -> bool:
        """Tell whether the user set the option, and not merely a shipped config."""
        origins = [each.origin for each in self._assignments_to(key)]
        return any(origin.is_given and origin.source is not Source.SHIPPED_CONFIG for origin in origins)

    # Other settings

    def with_values(self, values: Mapping[str, Any], source: Source = Source.DERIVED) -> "Settings":
        """Return settings in which these values, by dotted key, override the present ones."""
        added = assign_all(self.command, values, Origin(source))
        return Settings.of(self.command, [*self.assignments, *added])

    def inheriting(self, saved: Mapping[str, Any]) -> "Settings":
        """Return settings with a checkpoint's options beneath the present ones, which therefore always win."""
        beneath = assign_all(self.command, saved, Origin(Source.CHECKPOINT))
        return Settings.of(self.command, [*beneath, *self.assignments])

    def without(self, keys: Collection[str]) -> "Settings":
        """Return settings in which these options are back at their defaults."""
        return Settings.of(self.command, [each for each in self.assignments if each.key not in keys])

    def without_shipped(self, keys: Collection[str]) -> "Settings":
        """Return settings without these options, where only a shipped config set them."""
        return self.without([key for key in keys if self.is_given(key) and not self.is_users(key)])

    def _assignments_to(self, key: str) -> list[Assignment]:
        return [each for each in self.assignments if each.key == key]


def all_values(command: str, assignments: Sequence[Assignment]) -> dict[str, Any]:
    """Return every option of the command and every argument of the Trainer, as plain data by dotted key."""
    declared = COMMANDS[command].declared
    defaults = {key: plain(option.default) for key, option in declared.items() if not is_lightnings(key)}
    ours = defaults | _assigned_values(command, assignments)
    of_lightning = lightning_options.as_plain_values(assignments)
    return ours | {key: value for key, value in of_lightning.items() if key not in ours}


def _assigned_values(command: str, assignments: Sequence[Assignment]) -> dict[str, Any]:
    """Return the values that the assignments come to, for the options that stocklstm itself types."""
    declared = COMMANDS[command].declared
    values: dict[str, Any] = {}
    for each in assignments:
        if each.key in declared and not is_lightnings(each.key):
            earlier = values.get(each.key, declared[each.key].default)
            values[each.key] = each.applied_to(earlier)
    return values


def _section(kind: type[Section], values: Mapping[str, Any], assignments: Sequence[Assignment]) -> Section:
    """Build one section. It checks its values itself, but only here can an error name the file and the line."""
    origins = {each.key: each.origin for each in assignments}
    given = {key: option for key, option in kind.declared().items() if key in values}
    for key, option in given.items():
        try:
            option.check(key, values[key])
        except UserError as error:
            raise UserError(f"{origins[key].place}{error}") from None
    return kind(**{key.removeprefix(kind.prefix): values[key] for key in given})
