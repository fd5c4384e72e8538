"""What walk-forward and sweeps share: a folder of runs that continues after an interruption."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import LambdaCallback

from stocklstm import console
from stocklstm.config.files import flattened
from stocklstm.config.options import FORMER_VALUES, OPTIONS, DataOptions, policy_of
from stocklstm.config.parser import Config
from stocklstm.data.store.cache import load_table
from stocklstm.data.windows.samples import Samples
from stocklstm.errors import DataUnavailable, UserError
from stocklstm.run_store.run import Run, write_lock
from stocklstm.storage import read_json, stamp, write_json, write_text, writing
from stocklstm.training.arguments import arguments
from stocklstm.training.assembly import load_data
from stocklstm.training.fit import train


@dataclass(frozen=True)
class Study:
    folder: Path
    command: str
    data: DataOptions
    fingerprint: str
    scoring_args: list[str]  # what a checkpoint cannot know: where the data is now, and what runs it

    @property
    def base_config(self) -> Path:
        return self.folder / "base.yaml"

    def train(self, name: str, overrides: Mapping[str, Any], callbacks: Sequence[Callback] = ()) -> Run:
        """Start the run of this name, continue it, or return it if it has finished."""
        place = {"name": name, "trainer.default_root_dir": self.folder, "ckpt_path": "last"}
        config = Config(arguments(self.base_config, {**overrides, **place}), self.command)
        with console.muted(keep_progress=True):
            self.require_same_data()
            # Again once the run has read the file, since that may change at any moment.
            check = LambdaCallback(setup=lambda *_, **__: self.require_same_data())
            return train(config, extras=[*callbacks, check])

    def require_same_data(self) -> None:
        """By the study's own reading options, since a sweep's trials may read the file for other features."""
        try:
            found = load_table(self.data).fingerprint
        except UserError as error:
            raise DataUnavailable(f"{error} Then run the same command to continue.") from error
        if found != self.fingerprint:
            raise DataUnavailable(
                f"{self.data.file_names}: it changed during the study (fingerprint {found}, not {self.fingerprint}). "
                "Restore it and run the same command to continue, or give a new --name."
            )


def load_study_data(config: Config) -> Samples:
    """A study that was begun earlier reads its file as it did then."""
    if (path := _folder(config) / "study.json").exists():
        stored = read_json(path, "study")["options"]
        config.keep_former_values(stored)
        if "data.reading_version" in stored and not config.is_given("data.reading_version"):
            config["data.reading_version"] = stored["data.reading_version"]
    return load_data(config).samples


def _folder(config: Config) -> Path:
    return config.root / (config.name if config.run.name else f"{config.name}-{config.command}")


@contextmanager
def open_study(config: Config, samples: Samples, plan: dict[str, Any], **recorded: Any) -> Iterator[Study]:
    """Refuses a folder that was begun with other options, whose finished runs would be silently reused."""
    devices = config["trainer.devices"]
    if config["trainer.num_nodes"] > 1 or (
        len(devices) != 1 if isinstance(devices, list) else str(devices) not in ("auto", "1")
    ):
        fix = "Remove --trainer.devices and --trainer.num_nodes; --jobs runs several at once."
        raise UserError(f"`stocklstm {config.command}` trains each run on one device. {fix}")
    if isinstance(devices, list) and config["jobs"] > 1:
        fix = "Remove --trainer.devices, and choose them with CUDA_VISIBLE_DEVICES."
        raise UserError(f"--jobs shares out all GPUs. {fix}")
    if config.run.ckpt_path not in (None, "last"):
        raise UserError(f"`stocklstm {config.command}` continues by itself. Remove --ckpt_path.")
    if isinstance(config["seed_everything"], bool):
        fix = "Give a number."
        raise UserError(f"--seed_everything: `stocklstm {config.command}` needs one seed for all its runs. {fix}")
    local = {key: config[key] for key in OPTIONS if policy_of(key).per_machine and "predict" in policy_of(key).commands}
    local = {key: value for key, value in local.items() if value is not None} | {
        "model.network": config["model.network"]
    }
    study = Study(_folder(config), config.command, samples.options, samples.table.fingerprint, arguments(None, local))
    path = study.folder / "study.json"
    base = config.as_yaml()
    options = {key: value for key, value in flattened(yaml.safe_load(base)).items() if not policy_of(key).per_machine}
    now = json.loads(json.dumps(options | plan | {"the data": samples.table.fingerprint}, default=str))
    with writing(study.folder):
        study.folder.mkdir(parents=True, exist_ok=True)
    with write_lock(study.folder):
        if path.exists():
            stored = read_json(path, "study")["options"]
            before = {key: value for key, value in FORMER_VALUES.items() if key in now} | stored
            if before["the data"] != now["the data"]:
                cause = f"it was begun on other data (fingerprint {before['the data']}, not {now['the data']})"
                raise UserError(f"{study.folder}: {cause}. Give the same data to continue, or a new --name.")
            for key in (key for key in before if now.get(key) != before[key]):
                cause = f"it was begun with {key} {before[key]}, and now that is {now.get(key)}"
                raise UserError(f"{study.folder}: {cause}. Restore it to continue, or give a new --name.")
            console.say(f"Continuing in {study.folder}.")
        write_json(path, stamp("study") | {"options": stored if path.exists() else now} | recorded)
        write_text(study.base_config, base)
        yield study
