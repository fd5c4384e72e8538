"""What walk-forward and sweeps share: a folder of runs that continues after an interruption."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback
from lightning.pytorch.callbacks import LambdaCallback

from stocklstm import console
from stocklstm.compat.older_runs import still_as_before, with_former_values
from stocklstm.compat.upgrade import upgrade_study
from stocklstm.config.assignments import Source
from stocklstm.config.commands import JobOptions
from stocklstm.config.options import OPTIONS, DataOptions, policy_of
from stocklstm.config.settings import Settings
from stocklstm.data.store.cache import load_table
from stocklstm.data.windows.samples import Samples
from stocklstm.errors import DataUnavailable, UserError
from stocklstm.run_store.run import Run, write_lock
from stocklstm.storage import FORMAT_VERSIONS, read_json, stamp, write_json, write_text, writing
from stocklstm.training.fit import train

_THE_DATA = "the data"  # among a study's recorded options, its table's fingerprint


@dataclass(frozen=True)
class Study:
    folder: Path
    base: Settings  # for all its runs. It sets every option, so that a resumed run takes none from its checkpoint.
    data: DataOptions
    fingerprint: str

    @property
    def scoring(self) -> Settings:
        """For scoring its runs: only what a checkpoint cannot know, such as where the data is now and what runs it."""
        values = {"model.network": self.base.model.network}
        for key, option in OPTIONS.items():
            if option.policy.per_machine and "predict" in option.policy.commands and self.base[key] is not None:
                values[key] = self.base[key]
        values.pop("trainer.precision", None)  # predictions are made in fp32
        return Settings.of("report").with_values(values, Source.PYTHON)

    def settings_with(self, overrides: Mapping[str, Any]) -> Settings:
        return self.base.with_values(overrides, Source.PYTHON)

    def train(self, name: str, overrides: Mapping[str, Any], callbacks: Sequence[Callback] = ()) -> Run:
        """Start the run of this name, continue it, or return it if it has finished."""
        place = {"name": name, "trainer.default_root_dir": self.folder, "ckpt_path": "last"}
        settings = self.settings_with({**overrides, **place})
        with console.muted(keep_progress=True):
            self.require_same_data()
            # Again once the run has read the file, since that may change at any moment.
            check = LambdaCallback(setup=lambda *_, **__: self.require_same_data())
            return train(settings, extras=[*callbacks, check])

    def require_same_data(self) -> None:
        """It reads the file with the study's own options, since a sweep's trials may each choose other features."""
        try:
            found = load_table(self.data).fingerprint
        except UserError as error:
            raise DataUnavailable(f"{error} Then run the same command to continue.") from error
        if found != self.fingerprint:
            raise DataUnavailable(
                f"{self.data.file_names}: it changed during the study (fingerprint {found}, not {self.fingerprint}). "
                "Restore it and run the same command to continue, or give a new --name."
            )


def as_it_was_begun(settings: Settings) -> Settings:
    """A study that continues keeps its data.reading_version, and the former value of any option newer than it."""
    path = _folder(settings) / "study.json"
    if not path.exists():
        return settings
    stored = read_json(path, "study")
    options = upgrade_study(stored)["options"]
    newer_options = options.keys() - stored["options"].keys()
    settings = with_former_values(settings, newer_options | still_as_before(options))
    in_no_help = [key for key, option in OPTIONS.items() if not option.policy.commands]
    return settings.with_values({key: options[key] for key in in_no_help if not settings.is_given(key)})


@contextmanager
def open_study(settings: Settings, samples: Samples, plan: dict[str, Any], **recorded: Any) -> Iterator[Study]:
    """Lock the folder and write study.json. To continue, `plan` and the options must match; `recorded` need not."""
    _require_options_for_a_study(settings)
    values = settings.run_values()
    base = Settings.of(settings.command).with_values(values, Source.PYTHON)
    study = Study(_folder(settings), base, samples.options, samples.table.fingerprint)
    portable = {key: value for key, value in values.items() if not policy_of(key).per_machine}
    version = {"format_version": FORMAT_VERSIONS["config"]}
    options = _as_json_gives_back(version | portable | plan | {_THE_DATA: study.fingerprint})

    path = study.folder / "study.json"
    with writing(study.folder):
        study.folder.mkdir(parents=True, exist_ok=True)
    with write_lock(study.folder):
        if path.exists():
            stored = read_json(path, "study")
            _require_same_options(study.folder, upgrade_study(stored)["options"], options)
            console.say(f"Continuing in {study.folder}.")
            options = stored["options"]  # not upgraded, so that the options that are newer than it stay known
        write_json(path, stamp("study") | {"options": options} | recorded)
        write_text(study.folder / "base.yaml", settings.as_yaml())
        yield study


def _folder(settings: Settings) -> Path:
    settings.run.require_name_for_new_folder()
    name = settings.name if settings.run.name else f"{settings.name}-{settings.command}"
    return settings.root / name


def _as_json_gives_back(content: dict[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(content, default=str))


def _require_options_for_a_study(settings: Settings) -> None:
    command = f"`stocklstm {settings.command}`"
    devices = settings.trainer.devices
    is_one_device = len(devices) == 1 if isinstance(devices, list) else devices in ("auto", 1)
    if settings.trainer.num_nodes > 1 or not is_one_device:
        fix = "Remove --trainer.devices and --trainer.num_nodes; --jobs runs several at once."
        raise UserError(f"{command} trains each run on one device. {fix}")
    if isinstance(devices, list) and settings.own_options(JobOptions).jobs > 1:
        fix = "Remove --trainer.devices, and choose them with CUDA_VISIBLE_DEVICES."
        raise UserError(f"--jobs shares out all GPUs. {fix}")
    if settings.run.ckpt_path not in (None, "last"):
        raise UserError(f"{command} continues by itself. Remove --ckpt_path.")
    if isinstance(settings.run.seed_everything, bool):
        raise UserError(f"--seed_everything: {command} needs one seed for all its runs. Give a number.")


def _require_same_options(folder: Path, before: dict[str, Any], now: dict[str, Any]) -> None:
    """Without this, the finished runs would be reused as if they had been trained with the new options."""
    if before[_THE_DATA] != now[_THE_DATA]:
        cause = f"it was begun on other data (fingerprint {before[_THE_DATA]}, not {now[_THE_DATA]})"
        raise UserError(f"{folder}: {cause}. Give the same data to continue, or a new --name.")
    for key, value in before.items():
        if now.get(key) != value:
            cause = f"it was begun with {key} {value}, and now that is {now.get(key)}"
            raise UserError(f"{folder}: {cause}. Restore it to continue, or give a new --name.")
