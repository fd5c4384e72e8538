"""What walk-forward and sweeps share: a folder of runs that continues after an interruption."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from lightning.pytorch import Callback

from stocklstm import console
from stocklstm.data.samples import Samples
from stocklstm.errors import UserError
from stocklstm.storage import read_json, stamp, write_json, write_text, writing
from stocklstm.training.config import Config, arguments
from stocklstm.training.config_files import flattened
from stocklstm.training.fit import train
from stocklstm.training.inheritance import keep_exact_scoring
from stocklstm.training.run import Run, sole_writer

STUDY_VERSION = 1
# These may change between one sitting and the next.
_MACHINE_KEYS = {
    *("name", "threads", "checkpoint_minutes", "data.path", "data.cache_dir", "data.micro_batch_size"),
    *("trainer.accelerator", "trainer.devices", "trainer.default_root_dir", "trainer.logger", "model.kernel"),
}


@dataclass(frozen=True)
class Study:
    folder: Path
    command: str

    @property
    def base_config(self) -> Path:
        return self.folder / "base.yaml"

    def train(self, name: str, overrides: Mapping[str, Any], callbacks: Sequence[Callback] = ()) -> Run:
        """Start the run of this name, continue it, or return it if it has finished."""
        place = {"name": name, "trainer.default_root_dir": self.folder, "ckpt_path": "last"}
        with console.muted(keep_progress=True):
            return train(Config(arguments(self.base_config, {**overrides, **place}), self.command), extras=callbacks)


@contextmanager
def open_study(config: Config, samples: Samples, plan: dict[str, Any]) -> Iterator[Study]:
    """Refuses a folder that was begun with other options, whose finished runs would be reused in silence."""
    devices = config["trainer.devices"]
    if config["trainer.num_nodes"] > 1 or (
        len(devices) != 1 if isinstance(devices, list) else str(devices) not in ("auto", "1")
    ):
        raise UserError(
            f"`stocklstm {config.command}` trains each run on one device. Remove --trainer.devices and "
            "--trainer.num_nodes; --jobs runs several at once."
        )
    if isinstance(devices, list) and config["jobs"] > 1:
        raise UserError(
            "--jobs shares out all GPUs. Remove --trainer.devices, and choose them with CUDA_VISIBLE_DEVICES."
        )
    if config.run.ckpt_path not in (None, "last"):
        raise UserError(f"`stocklstm {config.command}` continues by itself. Remove --ckpt_path.")
    if isinstance(config["seed_everything"], bool):
        raise UserError(
            f"--seed_everything: `stocklstm {config.command}` needs one seed for all its runs. Give a number."
        )
    study = Study(config.root / (config.name if config.run.name else f"{config.name}-{config.command}"), config.command)
    path = study.folder / "study.json"
    # A study from before that option goes on without the key, and so with exact scoring.
    is_older = path.exists() and "data.scoring" not in read_json(path, "study", STUDY_VERSION)["options"]
    unrecorded = _MACHINE_KEYS | ({"data.scoring"} if is_older else set())
    if is_older:
        keep_exact_scoring(config)
        if config["data.scoring"] != "exact":
            raise UserError(f"{study.folder}: it was begun with data.scoring exact. Restore it, or give a new --name.")
    base = config.as_yaml()
    options = {key: value for key, value in flattened(yaml.safe_load(base)).items() if key not in unrecorded}
    now = json.loads(json.dumps(options | plan | {"the data": samples.table.fingerprint}, default=str))
    with writing(study.folder):
        study.folder.mkdir(parents=True, exist_ok=True)
    with sole_writer(study.folder):
        if path.exists():
            before = read_json(path, "study", STUDY_VERSION)["options"]
            for key in (key for key in before if now.get(key) != before[key]):
                cause = f"it was begun with {key} {before[key]}, and now that is {now.get(key)}"
                raise UserError(f"{study.folder}: {cause}. Restore it to continue, or give a new --name.")
            console.say(f"Continuing in {study.folder}.")
        write_json(path, stamp("study", STUDY_VERSION) | {"options": now})
        write_text(study.base_config, base)
        yield study
