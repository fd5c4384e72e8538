"""What a checkpoint passes on to a command, and which changes it refuses. No option is overridden in silence."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from stocklstm import console
from stocklstm.data.options import DATE_KEYS, DataOptions, default_val_stride
from stocklstm.data.table import FACTS
from stocklstm.errors import UserError
from stocklstm.model import SHAPE_KEYS
from stocklstm.training.checkpoint_files import Saved
from stocklstm.training.config import Config


def _keys(section: str, names: str) -> list[str]:
    return [f"{section}{name}" for name in names.split()]


_SHAPE = [f"model.{key}" for key in SHAPE_KEYS]
_MODEL = [*_SHAPE, *_keys("model.", "dropout layout kernel learning_rate weight_decay schedule")]
_DATES = [f"data.{key}" for key in DATE_KEYS]
_BATCHING = _keys("data.", "shuffle batch_size min_steps_per_epoch labels_per_sequence")
# A stranger's checkpoint must not choose where files are written, nor name a class, so only these are taken.
_DATA = [f"data.{field.name}" for field in fields(DataOptions) if field.name != "cache_dir"]
RUN_KEYS = [
    *_keys("", "seed_everything patience checkpoint_minutes keep_every_epoch"),
    *_keys("trainer.", "max_epochs max_steps min_epochs min_steps precision gradient_clip_val gradient_clip_algorithm"),
    *_keys("trainer.", "limit_train_batches limit_val_batches val_check_interval check_val_every_n_epoch"),
    "trainer.log_every_n_steps",
]

_FIXED_BY_WEIGHTS = [
    *_SHAPE,
    *_keys("data.", "features extra_features exclude scaling label horizon classes quantiles thresholds"),
]
_FIXED_FOR_SCORING = [*_FIXED_BY_WEIGHTS, "data.look_back", "data.label_lag"]
_FIXED_FOR_RESUME = [
    *_FIXED_FOR_SCORING,
    *_DATES,
    *_BATCHING,
    *_keys("data.", "max_gap split val_stride"),
    *_keys("", "seed_everything trainer.limit_train_batches"),
]


def inherit_for_resume(config: Config, saved: Saved) -> list[str]:
    """Returns the changes that take effect, in words."""
    if saved.progress is None:
        raise UserError(f"{saved.path}: `stocklstm fit` did not write it, so it cannot be resumed. Use --init_from.")
    # The two limits go together: whoever gives one means the run to end there.
    has_limit = config["trainer.max_epochs"] is not None or config["trainer.max_steps"] != -1
    run_keys = [key for key in RUN_KEYS if not (has_limit and key.startswith("trainer.max_"))]
    before = _inherit(config, saved, [*_MODEL, *_DATA, *run_keys])
    if "kernel" not in saved.content["hyper_parameters"] and config["model.kernel"] == "torch":
        console.say("This run keeps torch's kernel, with which it began. On a CPU, --model.kernel=auto is faster.")
    _keep_scoring(config, saved)
    if config["seed_everything"] is True:
        config.config["seed_everything"] = before["seed_everything"]
    _refuse_changes(config, saved, _FIXED_FOR_RESUME, "Restore it to resume, or start a new run without --ckpt_path.")
    free = [*_MODEL, *RUN_KEYS, "data.micro_batch_size", "data.scoring"]
    changed = [key for key in free if _differs(config[key], before.get(key))]
    return [f"{key} from {before.get(key)} to {config[key]}" for key in changed]


def inherit_for_fine_tuning(config: Config, saved: Saved) -> None:
    own = {*_DATES, *_BATCHING, "data.path", "data.micro_batch_size", "data.split", "data.scoring"}
    _inherit(config, saved, [*_SHAPE, *(key for key in _DATA if key not in own)])
    _refuse_changes(config, saved, _FIXED_BY_WEIGHTS, "Remove the option, or train from scratch.")


def inherit_for_scoring(config: Config, saved: Saved) -> None:
    """Split dates are not among the options: they hold only for the same data, which `Samples` finds out."""
    own = {*_DATES, "data.micro_batch_size"}
    if "kernel" not in saved.content["hyper_parameters"]:  # nobody chose torch's
        own.add("model.kernel")
    if saved.fitted.seen_until:  # a run on undated rows passes on that it has no split
        own.add("data.split")
    _inherit(config, saved, [*(key for key in (*_MODEL, *_DATA) if key not in own), "trainer.precision"])
    _keep_scoring(config, saved)
    _refuse_changes(config, saved, _FIXED_FOR_SCORING, "Remove the option; the checkpoint brings its own.")


def saved_options(saved: Saved) -> dict[str, Any]:
    options: dict[str, Any] = {"model.kernel": "torch", "data.scoring": "exact"}  # for checkpoints older than these
    options |= {f"model.{key}": value for key, value in saved.content["hyper_parameters"].items()}
    options |= {f"data.{key}": value for key, value in saved.data["options"].items()}
    run = (saved.progress or {}).get("options", {})
    return options | {key: run[key] for key in RUN_KEYS if key in run and not isinstance(run[key], dict | list)}


def _inherit(config: Config, saved: Saved, keys: list[str]) -> dict[str, Any]:
    options = saved_options(saved)
    if any(Path(str(options.get("data.cache_dir"))).glob(f"*/{FACTS}")):  # only a folder that is a cache already
        keys = [*keys, "data.cache_dir"]
    try:
        config.inherit({key: options[key] for key in keys if key in options})
    except (UserError, TypeError) as error:
        raise UserError(f"{saved.path}: its options cannot be used: {error}") from error
    return options


def keep_exact_scoring(config: Config) -> None:
    """For work stored before `data.scoring` existed. The shipped config that began it has changed; the user has not."""
    if config["data.scoring"] == "shared" and config.is_from_shipped_config("data.scoring"):
        config.config["data.scoring"] = "exact"
        console.say("This was begun with exact scoring, and keeps it whatever the shipped config now says.")


def _keep_scoring(config: Config, saved: Saved) -> None:
    if "scoring" not in saved.data["options"]:
        keep_exact_scoring(config)
    # Another way of scoring has another default stride, and would validate on other dates.
    if config["data.val_stride"] is None and config["data.scoring"] != saved_options(saved)["data.scoring"]:
        config.config["data.val_stride"] = _default_val_stride(saved)


def _default_val_stride(saved: Saved) -> int:
    return default_val_stride(saved_options(saved)["data.scoring"], saved.fitted.horizon)


def _refuse_changes(config: Config, saved: Saved, keys: list[str], fix: str) -> None:
    before, fitted = saved_options(saved), saved.fitted
    now = {f"data.{key}": value for key, value in config.data.as_dict().items()}
    # Spelling out what a default came to is no change.
    resolved = {
        "label": fitted.label,
        "horizon": fitted.horizon,
        "classes": fitted.classes,
        "val_stride": _default_val_stride(saved),
    }
    resolved |= {"features": fitted.scaler.features, **fitted.dates}
    changes = []
    for key in keys:
        value, was, default = now.get(key, config[key]), before.get(key), resolved.get(key.removeprefix("data."))
        if _differs(default if value is None else value, default if was is None else was):
            changes.append(f"{key} is {value}, but the checkpoint has {default if was is None else was}")
    if changes:
        raise UserError(f"{saved.path}: {'; '.join(changes)}. {fix}")


def _differs(now: Any, before: Any) -> bool:
    return (list(now) if isinstance(now, tuple) else now) != before
