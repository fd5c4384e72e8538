"""Compare a command's options with a stored run's: what is inherited, what is refused, and which run matches."""

from pathlib import Path
from typing import Any

from stocklstm.common import console
from stocklstm.common.errors import UserError, must_be_named
from stocklstm.common.storage import plain
from stocklstm.config.assigning import assign
from stocklstm.config.commands import COMMANDS
from stocklstm.config.config_files import read_config
from stocklstm.config.declaration import TRAINING, Rule
from stocklstm.config.options import DATE_KEYS, NETWORKS, OPTIONS, default_val_stride, iso_date
from stocklstm.config.settings import Settings
from stocklstm.config.value_types import as_argument
from stocklstm.data.windows.samples import Samples
from stocklstm.ingest.table import FACTS
from stocklstm.ingest.tail import Wanted
from stocklstm.runs.checkpoints import StoredCheckpoint
from stocklstm.runs.run import Run, runs_in

Rules = dict[str, Rule]  # by dotted key
_LIMITS = ("trainer.max_epochs", "trainer.max_steps")
# The options that a resume cannot change. Files may have moved, so paths are left out.
_MATCHED_KEYS = [
    key
    for key, option in OPTIONS.items()
    if option.policy.resume in (Rule.FIXED, Rule.SAME_DATA) and not option.policy.per_machine
]
_DATE_OPTIONS = [f"data.{name}" for name in DATE_KEYS]


def for_resume(settings: Settings, saved: StoredCheckpoint) -> Settings:
    """Return the settings with which to resume the checkpoint, and refuse any change that it does not allow."""
    if saved.progress is None:
        raise UserError(f"{saved.path}: `stocklstm fit` did not write it, so it cannot be resumed. Use --init_from.")
    rules = {key: option.policy.resume for key, option in OPTIONS.items()}
    # If the user gives one limit, inherit neither, so that the run ends at the limit that was given.
    if any(settings.is_users(key) and settings[key] not in (None, -1) for key in _LIMITS):
        rules |= dict.fromkeys(_LIMITS, Rule.IGNORED)
        settings = settings.without_shipped(_LIMITS)
    given = settings
    settings = _inherit(settings, saved, rules)
    tell_of_kept_values(given, settings)
    settings = _with_its_val_stride(settings, saved)
    if settings.run.seed_everything is True:  # the seed was drawn when the run began
        settings = settings.with_values({"seed_everything": saved.options["seed_everything"]})
    _refuse_changes(settings, saved, rules, "Restore it to resume, or start a new run without --ckpt_path.")
    return settings


def changes_in_resume(settings: Settings, saved: StoredCheckpoint) -> list[str]:
    """Return, in words, the changes of options that take effect in this resume."""
    may_change = [key for key, option in OPTIONS.items() if option.policy.resume is Rule.INHERITED]
    changed = [key for key in may_change if settings[key] != saved.options[key]]
    return [f"{key} from {saved.options[key]} to {settings[key]}" for key in changed]


def for_fine_tuning(settings: Settings, saved: StoredCheckpoint) -> Settings:
    """Return the settings of a new run from the checkpoint's weights, and refuse any that do not fit them."""
    rules = {key: option.policy.fine_tuning for key, option in OPTIONS.items()}
    given = settings
    # A new run takes from a shipped config whatever the weights leave open.
    shipped = [key for key in rules if settings.is_given(key) and not settings.is_users(key)]
    rules |= {key: Rule.IGNORED for key in shipped if rules[key] is Rule.INHERITED}
    settings = _inherit(settings, saved, rules)
    tell_of_kept_values(given, settings)
    _refuse_changes(settings, saved, rules, "Remove the option, or train from scratch.")
    return settings


def for_scoring(settings: Settings, saved: StoredCheckpoint, needs_model: bool = True) -> Settings:
    """Return the settings with which to score the checkpoint.

    Split dates are not taken here. They hold only for the same data, and `Samples` finds out whether it is.
    """
    rules = {key: option.policy.scoring for key, option in OPTIONS.items()}
    if not needs_model:
        rules["model.network"] = Rule.IGNORED
    is_live = saved.options["data.split"] == "live" and not (settings.data.test_start or settings.data.test_end)
    if is_live or not saved.fitted.seen_until:  # without dates, there is nothing to split by
        rules["data.split"] = Rule.INHERITED
    settings = _inherit(settings, saved, rules)
    settings = _with_its_val_stride(settings, saved)
    _refuse_changes(settings, saved, rules, "Remove the option; the checkpoint brings its own.")
    return settings


def samples_to_score(settings: Settings, saved: StoredCheckpoint, wanted: Wanted | None = None) -> Samples:
    """Return the samples as the checkpoint would score them. A network of the user's need not be named for this."""
    options = for_scoring(settings, saved, needs_model=False).data.with_absolute_paths()
    return Samples(options, saved.fitted, wanted)


def naming_its_network(settings: Settings, saved: StoredCheckpoint) -> Settings:
    """Return settings whose `model.network` is this checkpoint's class, if the user named it."""
    network = saved.options["model.network"]
    if network in settings.named_networks:
        return settings.with_values({"model.network": network})
    if settings.named_networks:
        return settings.without(["model.network"])
    return settings


def tell_of_kept_values(given: Settings, settled: Settings) -> None:
    """Say which of a shipped config's values have given way to the stored ones."""
    replaced = [key for key in COMMANDS[given.command].declared if given.is_given(key) and not settled.is_given(key)]
    kept = [f"{key} {settled[key]} (not {given[key]})" for key in replaced if settled[key] != given[key]]
    if kept:
        console.item("Kept", f"as stored, whatever the shipped config says: {', '.join(kept)}")


def _inherit(settings: Settings, saved: StoredCheckpoint, rules: Rules) -> Settings:
    """Take the checkpoint's values. They win over a shipped config's, and only the user's own win over them."""
    taken = {key: value for key, value in saved.options.items() if rules[key] is not Rule.IGNORED}
    if _is_a_cache(saved.options["data.cache_dir"]):
        taken["data.cache_dir"] = saved.options["data.cache_dir"]
    if "model.network" in taken and taken["model.network"] not in NETWORKS:
        class_path = taken.pop("model.network")  # a checkpoint must never choose what is imported
        if not settings.is_users("model.network"):
            raise UserError(f"{saved.path}: {must_be_named(class_path)}")
    try:
        return settings.without_shipped(taken).inheriting(taken)
    except UserError as error:
        raise UserError(f"{saved.path}: its options cannot be used: {error}") from error


def _is_a_cache(folder: object) -> bool:
    """Return whether the folder already holds converted tables. A stranger's checkpoint could name any folder."""
    return any(Path(str(folder)).glob(f"*/{FACTS}"))


def _with_its_val_stride(settings: Settings, saved: StoredCheckpoint) -> Settings:
    """Return settings that keep the run's val_stride when data.scoring changes.

    The default val_stride would change with data.scoring.
    """
    if settings.data.val_stride is None and settings.data.scoring != saved.options["data.scoring"]:
        return settings.with_values({"data.val_stride": _default_val_stride(saved)})
    return settings


def _default_val_stride(saved: StoredCheckpoint) -> int:
    return default_val_stride(saved.options["data.scoring"], saved.fitted.horizon)


def _refuse_changes(settings: Settings, saved: StoredCheckpoint, rules: Rules, fix: str) -> None:
    """Refuse a change of any fixed option. Giving the very value that a default came to is no change."""
    resolved = _resolved_defaults(saved)
    fixed = [key for key, rule in rules.items() if rule is Rule.FIXED]
    changes = []
    for key in fixed:
        now = _or_default(settings[key], resolved.get(key))
        before = _or_default(saved.options.get(key), resolved.get(key))
        if now != before:
            changes.append(f"{key} is {now}, but the checkpoint has {before}")
    if changes:
        raise UserError(f"{saved.path}: {'; '.join(changes)}. {fix}")


def _resolved_defaults(saved: StoredCheckpoint) -> dict[str, Any]:
    """Return the values that the options left open came to in this run."""
    fitted = saved.fitted
    dates = {f"data.{name}": date for name, date in fitted.dates.items()}
    return dates | {
        "data.label": fitted.label,
        "data.horizon": fitted.horizon,
        "data.classes": fitted.classes or None,
        "data.features": fitted.scaler.features,
        "data.val_stride": _default_val_stride(saved),
    }


def _or_default(value: Any, default: Any) -> Any:
    return default if value is None else plain(value)


def matching_run(settings: Settings) -> Run | None:
    """Return the run that `--ckpt_path=last` or `best` means: the newest whose options match the command's.

    If none matches, it is the newest run. The checks on its checkpoint then name the options that differ.
    """
    runs = runs_in(settings.root / settings.name)
    if not runs:
        return None
    differences = {run: _differences(settings, run) for run in runs}
    exact = [run for run in runs if not differences[run]]
    if exact:
        return exact[0]
    # A run that differs only in options that the user has not chosen will do, since those come from its checkpoint.
    possible = [run for run in runs if not any(map(settings.is_users, differences[run]))]
    if not possible:
        return runs[0]
    newest = possible[0]
    if settings.command in TRAINING:
        _require_alike(possible, differences)
        console.say(f"Continuing {newest.folder}, which has {_in_words(differences[newest])}.")
    return newest


def _require_alike(runs: list[Run], differences: dict[Run, dict[str, Any]]) -> None:
    """Refuse to guess between runs with different options, since training writes into the one that it continues."""
    newest, *older = runs
    unlike = [run for run in older if differences[run] != differences[newest]]
    if unlike:
        both = ", and ".join(f"{run.folder.name} has {_in_words(differences[run])}" for run in (newest, unlike[0]))
        raise UserError(f"{newest.folder.parent}: {both}. Add the options of one of them, or give its folder.")


def _differences(settings: Settings, run: Run) -> dict[str, Any]:
    """Return the run's value of each matched option that differs from the command's."""
    resolved = _defaults_in_summary(run)
    differences = {}
    options = _stored_options(run)
    for key, stored in options.items():
        now = settings[key]
        spells_out_default = stored is None and now == resolved.get(key)
        asks_for_any_seed = key == "seed_everything" and now is True
        if now != stored and not spells_out_default and not asks_for_any_seed:
            differences[key] = stored
    return differences


def _stored_options(run: Run) -> dict[str, Any]:
    """Read the matched options from config.yaml, which is quicker than a checkpoint. A damaged file gives none."""
    options = {}
    try:
        with console.muted():
            file = read_config(str(run.folder / "config.yaml"))
        for key in file.values.keys() & _MATCHED_KEYS:
            (assignment,) = assign("fit", key, file.values[key], file.origin_of(key))
            options[key] = iso_date(key, assignment.value) if key in _DATE_OPTIONS else assignment.value
    except UserError:
        return {}
    return options


def _defaults_in_summary(run: Run) -> dict[str, Any]:
    """Return the values that the `data.` options left open came to, such as the label and the split dates."""
    try:
        facts = run.summary["data"]
        return {f"data.{name}": value for name, value in (facts | facts["split"]).items()}
    except (UserError, KeyError):  # it has no summary yet
        return {}


def _in_words(options: dict[str, Any]) -> str:
    return ", ".join(f"{key} {as_argument(value)}" for key, value in sorted(options.items()))
