"""Apply the options' policies to a checkpoint: what a command takes from it, and which changes are refused."""

from pathlib import Path
from typing import Any

from stocklstm import console
from stocklstm.config.options import (
    FORMER_VALUES,
    IGNORED,
    NETWORKS,
    OPTIONS,
    RunOptions,
    TrainerOptions,
    default_val_stride,
    policy_of,
)
from stocklstm.config.parser import Config
from stocklstm.config.policies import Rule
from stocklstm.data.table import FACTS
from stocklstm.errors import UserError
from stocklstm.model.networks.custom import must_be_named
from stocklstm.run_store.checkpoints import StoredCheckpoint
from stocklstm.storage import plain

# The model and the data module store their own options. The run's record stores these.
RUN_KEYS = [key for key in RunOptions.declared() | TrainerOptions.declared() if policy_of(key).resume is not IGNORED]


def inherit_for_resume(config: Config, saved: StoredCheckpoint) -> list[str]:
    """Returns the changes that take effect, in words."""
    if saved.progress is None:
        raise UserError(f"{saved.path}: `stocklstm fit` did not write it, so it cannot be resumed. Use --init_from.")
    rules, before = {key: policy_of(key).resume for key in OPTIONS}, saved_options(saved)
    # If the user gives max_epochs or max_steps, inherit neither, so that the run ends at the limit that was given.
    has_limit = config["trainer.max_epochs"] is not None or config["trainer.max_steps"] != -1
    limits = {key: Rule.IGNORED for key in rules if has_limit and key.startswith("trainer.max_")}
    _inherit(config, saved, rules | limits)
    for key in FORMER_VALUES.keys() - _stored_options(saved).keys():
        if policy_of(key).per_machine and config[key] == before[key]:
            console.say(f"This run keeps {key} {before[key]}, with which it began. Try --{key}={OPTIONS[key].default}.")
    _keep_scoring(config, saved)
    if config["seed_everything"] is True:
        config["seed_everything"] = before["seed_everything"]
    _refuse_changes(config, saved, rules, "Restore it to resume, or start a new run without --ckpt_path.")
    changed = [key for key, rule in rules.items() if rule is Rule.INHERITED and config[key] != before.get(key)]
    return [f"{key} from {before.get(key)} to {config[key]}" for key in changed]


def inherit_for_fine_tuning(config: Config, saved: StoredCheckpoint) -> None:
    rules = {key: policy_of(key).fine_tuning for key in OPTIONS}
    _inherit(config, saved, rules)
    _refuse_changes(config, saved, rules, "Remove the option, or train from scratch.")


def inherit_for_scoring(config: Config, saved: StoredCheckpoint, needs_model: bool = True) -> None:
    """Split dates are not taken here. They hold only for the same data, and `Samples` finds out whether it is."""
    rules = {key: policy_of(key).scoring for key in OPTIONS}
    # A checkpoint older than a portable option, such as model.kernel, never chose its value, so use today's default.
    rules |= {key: Rule.IGNORED for key in OPTIONS.keys() - _stored_options(saved).keys() if policy_of(key).per_machine}
    rules |= {} if needs_model else {"model.network": Rule.IGNORED}
    if not saved.fitted.seen_until:  # its rows have no dates, so there is nothing to split by
        rules["data.split"] = Rule.INHERITED
    _inherit(config, saved, rules)
    _keep_scoring(config, saved)
    _refuse_changes(config, saved, rules, "Remove the option; the checkpoint brings its own.")


def saved_options(saved: StoredCheckpoint) -> dict[str, Any]:
    return FORMER_VALUES | _stored_options(saved)


def _stored_options(saved: StoredCheckpoint) -> dict[str, Any]:
    options = {f"model.{key}": value for key, value in saved.content["hyper_parameters"].items()}
    options |= {f"data.{key}": value for key, value in saved.data["options"].items()}
    run = (saved.progress or {}).get("options", {})
    return options | {key: run[key] for key in RUN_KEYS if key in run and not isinstance(run[key], dict | list)}


def _inherit(config: Config, saved: StoredCheckpoint, rules: dict[str, Rule]) -> None:
    options, keys = saved_options(saved), [key for key, rule in rules.items() if rule is not Rule.IGNORED]
    if any(Path(str(options.get("data.cache_dir"))).glob(f"*/{FACTS}")):  # trust it only if it is a cache
        keys.append("data.cache_dir")
    if "model.network" in keys and options["model.network"] not in NETWORKS:
        if not config.is_given("model.network"):
            raise UserError(f"{saved.path}: {must_be_named(options['model.network'])}")
        keys.remove("model.network")
    try:
        config.inherit({key: options[key] for key in keys if key in options})
    except (UserError, TypeError) as error:
        raise UserError(f"{saved.path}: its options cannot be used: {error}") from error
    if "imported_from" in saved.content:  # its shape came from its weights, whatever the config of the import said
        for key in (
            key for key in keys if key in options and rules.get(key) is Rule.FIXED and not config.is_users(key)
        ):
            config[key] = options[key]


def _keep_scoring(config: Config, saved: StoredCheckpoint) -> None:
    config.keep_former_values(_stored_options(saved))
    # The default val_stride depends on data.scoring. Keep the old stride, so that validation uses the same dates.
    if config["data.val_stride"] is None and config["data.scoring"] != saved_options(saved)["data.scoring"]:
        config["data.val_stride"] = _default_val_stride(saved)


def _default_val_stride(saved: StoredCheckpoint) -> int:
    return default_val_stride(saved_options(saved)["data.scoring"], saved.fitted.horizon)


def _refuse_changes(config: Config, saved: StoredCheckpoint, rules: dict[str, Rule], fix: str) -> None:
    before, fitted = saved_options(saved), saved.fitted
    now = {f"data.{key}": value for key, value in config.data.as_dict().items()}
    # Giving the very value that a default resolved to does not count as a change.
    resolved: dict[str, Any] = {"label": fitted.label, "horizon": fitted.horizon, "classes": fitted.classes or None}
    resolved |= {**fitted.dates, "features": fitted.scaler.features, "val_stride": _default_val_stride(saved)}
    changes = []
    for key in (key for key, rule in rules.items() if rule is Rule.FIXED):
        default = resolved.get(key.removeprefix("data."))
        value, was = (default if each is None else plain(each) for each in (now.get(key, config[key]), before.get(key)))
        if value != was:
            changes.append(f"{key} is {value}, but the checkpoint has {was}")
    if changes:
        raise UserError(f"{saved.path}: {'; '.join(changes)}. {fix}")
