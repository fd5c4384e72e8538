"""What walk-forward and sweeps share: a folder of runs that continues after an interruption."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback
from lightning.pytorch.callbacks import LambdaCallback

from stocklstm.common import console, inputs
from stocklstm.common.errors import DataUnavailable, UserError
from stocklstm.common.storage import FORMAT_VERSIONS, read_json, stamp, write_json, write_text, writing
from stocklstm.config.assignments import Source
from stocklstm.config.commands import JobOptions
from stocklstm.config.declaration import Rule
from stocklstm.config.migrations import upgrade_study
from stocklstm.config.options import NETWORKS, OPTIONS, DataOptions, policy_of
from stocklstm.config.settings import Settings
from stocklstm.data.cache import load_table
from stocklstm.data.windows.samples import Samples
from stocklstm.runs.checkpoints import StoredCheckpoint, read_checkpoint
from stocklstm.runs.run import Run, write_lock
from stocklstm.training.fit import train
from stocklstm.training.inheritance import samples_to_score, tell_of_kept_values

_THE_DATA = "the data"  # among a study's recorded options, its table's fingerprint


@dataclass(frozen=True)
class Study:
    """An open study: its folder, and the settings and data that all its runs share."""

    folder: Path
    base: Settings  # for all its runs. It sets every option, so that a resumed run takes none from its checkpoint.
    data: DataOptions
    fingerprint: str

    @property
    def scoring(self) -> Settings:
        """The settings by which its runs are scored."""
        return _for_scoring(self.base)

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
        """Refuse a file that has changed.

        It is read with the study's own options, since trials may choose other features.
        """
        try:
            found = load_table(self.data).fingerprint
        except UserError as error:
            raise DataUnavailable(f"{error} Then run the same command to continue.") from error
        if found != self.fingerprint:
            raise DataUnavailable(
                f"{self.data.file_names}: it changed during the study (fingerprint {found}, not {self.fingerprint}). "
                "Restore it and run the same command to continue, or give a new --name."
            )


def with_stored_values(settings: Settings) -> Settings:
    """Give a study that continues the values that it began with, wherever the user has not chosen another.

    They win over a shipped config's, as in a resume. A differing choice of the user's is refused by `open_study`.
    """
    stored = stored_options(settings)
    taken = {key: value for key, value in stored.items() if _is_inherited(settings, key, value)}
    settled = settings.without_shipped(taken).inheriting(taken)
    tell_of_kept_values(settings, settled)
    return _with_its_doubts(settled) if stored else settled


def _with_its_doubts(settings: Settings) -> Settings:
    """Take on the doubts about a begun study's file, as a stored run does. `open_study` refuses any other file."""
    names = [doubt.name for doubt in load_table(settings.data.with_absolute_paths()).doubts if doubt.fix]
    return settings.with_values({"data.accept": list(dict.fromkeys(names))}) if names else settings


def _is_inherited(settings: Settings, key: str, value: Any) -> bool:
    """Tell whether a stored value is taken. As from a checkpoint, none is that names a class or where to write."""
    if key == "model.network" and value not in NETWORKS:
        return False
    is_option = key in settings.own.declared() or (key in OPTIONS and OPTIONS[key].policy.resume is not Rule.IGNORED)
    return is_option and not settings.is_users(key)


def stored_options(settings: Settings) -> dict[str, Any]:
    """Return what study.json holds of the study's options, plan and data. It is empty for a new study."""
    path = _folder(settings) / "study.json"
    return upgrade_study(read_json(path, "study"))["options"] if path.exists() else {}


def is_reread(settings: Settings, samples: Samples) -> bool:
    """Tell whether the study's file is the one that it began on, though today's reading makes another table of it."""
    begun_on = stored_options(settings).get(_THE_DATA)
    if begun_on is None or begun_on == samples.table.fingerprint:
        return False
    saved = first_checkpoint(settings)  # study.json knows only the table, but a checkpoint knows the file
    if saved is None:
        return False
    try:
        return not samples_to_score(_for_scoring(settings), saved).is_new_data
    except UserError:  # the file lacks the run's features, so it is another
        return False


def first_checkpoint(settings: Settings) -> StoredCheckpoint | None:
    """Read the checkpoint of the study's first run that has one, without its weights."""
    paths = sorted(_folder(settings).glob("*/version_*/checkpoints/last.ckpt"))
    return read_checkpoint(paths[0], with_weights=False) if paths else None


def _for_scoring(settings: Settings) -> Settings:
    """Return the settings for scoring a study's runs: the network and the machine's options."""
    values = {"model.network": settings.model.network}
    for key, option in OPTIONS.items():
        if option.policy.per_machine and "predict" in option.policy.commands and settings[key] is not None:
            values[key] = settings[key]
    values.pop("trainer.precision", None)  # predictions are made in fp32
    return Settings.of("report").with_values(values, Source.PYTHON)


@contextmanager
def open_study(
    settings: Settings, samples: Samples, plan: dict[str, Any], results: Sequence[str], **recorded: Any
) -> Iterator[Study]:
    """Lock the folder and write study.json. To continue, `plan` and the options must match; `recorded` need not.

    `results` are the files that the study writes into its folder at its end.
    """
    _require_options_for_a_study(settings)
    values = settings.run_values()
    base = Settings.of(settings.command).with_values(values, Source.PYTHON)
    study = Study(_folder(settings), base, samples.options, samples.table.fingerprint)
    portable = {key: value for key, value in values.items() if not policy_of(key).per_machine}
    version = {"format_version": FORMAT_VERSIONS["config"]}
    options = _through_json(version | portable | plan | {_THE_DATA: study.fingerprint})

    path = study.folder / "study.json"
    with writing(study.folder):
        study.folder.mkdir(parents=True, exist_ok=True)
    with write_lock(study.folder):
        stored = stored_options(settings)
        if stored:
            _require_same_file(settings, samples, stored[_THE_DATA])
            _require_same_options(study.folder, stored, options)
            options = stored
            console.say(f"Continuing in {study.folder}.")
        # A study's own base.yaml may be its config. In a folder that is no study yet, that file is the user's.
        outputs = results if stored else [*results, "base.yaml"]
        inputs.declare_outputs([study.folder / name for name in outputs], "Give another --name.")
        inputs.continue_in(study.folder)
        write_json(path, stamp("study") | {"options": options} | recorded)
        write_text(study.folder / "base.yaml", settings.as_yaml())
        yield study


def _folder(settings: Settings) -> Path:
    settings.run.require_name_for_new_folder()
    name = settings.name if settings.run.name else f"{settings.name}-{settings.command}"
    return settings.root / name


def _through_json(content: dict[str, Any]) -> dict[str, Any]:
    """Return the content as it would be read back from study.json, so that the two can be compared."""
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


def _require_same_file(settings: Settings, samples: Samples, begun_on: str) -> None:
    found = samples.table.fingerprint
    if found != begun_on and not is_reread(settings, samples):
        cause = f"it was begun on other data (fingerprint {begun_on}, not {found})"
        raise UserError(f"{_folder(settings)}: {cause}. Give the same data to continue, or a new --name.")


def _require_same_options(folder: Path, before: dict[str, Any], now: dict[str, Any]) -> None:
    """Refuse other options, with which the finished runs would pass for what they are not."""
    for key, value in before.items():
        if key != _THE_DATA and now.get(key) != value:
            cause = f"it was begun with {key} {value}, and now that is {now.get(key)}"
            raise UserError(f"{folder}: {cause}. Restore it to continue, or give a new --name.")
