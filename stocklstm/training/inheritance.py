"""Apply the options' policies to a checkpoint: what a command takes from it, and which changes are refused."""

from pathlib import Path
from typing import Any

from stocklstm import console
from stocklstm.compat.older_runs import still_as_before, with_former_values
from stocklstm.config.options import NETWORKS, OPTIONS, default_val_stride
from stocklstm.config.policies import Rule
from stocklstm.config.settings import Settings
from stocklstm.data.table import FACTS
from stocklstm.data.windows.samples import Samples
from stocklstm.errors import UserError, must_be_named
from stocklstm.run_store.checkpoints import StoredCheckpoint
from stocklstm.storage import plain

Rules = dict[str, Rule]  # by dotted key
_LIMITS = ("trainer.max_epochs", "trainer.max_steps")


def for_resume(settings: Settings, saved: StoredCheckpoint) -> Settings:
    if saved.progress is None:
        raise UserError(f"{saved.path}: `stocklstm fit` did not write it, so it cannot be resumed. Use --init_from.")
    rules = {key: option.policy.resume for key, option in OPTIONS.items()}
    # If the user gives one limit, inherit neither, so that the run ends at the limit that was given.
    if settings.trainer.max_epochs is not None or settings.trainer.max_steps != -1:
        rules |= dict.fromkeys(_LIMITS, Rule.IGNORED)
    settings = _inherit(settings, saved, rules)
    _offer_newer_defaults(settings, saved)
    settings = _scoring_as_it_was(settings, saved)
    if settings.run.seed_everything is True:  # the seed was drawn when the run began
        settings = settings.with_values({"seed_everything": saved.options["seed_everything"]})
    _refuse_changes(settings, saved, rules, "Restore it to resume, or start a new run without --ckpt_path.")
    return settings


def changes_in_resume(settings: Settings, saved: StoredCheckpoint) -> list[str]:
    """The changes that take effect, in words."""
    may_change = [key for key, option in OPTIONS.items() if option.policy.resume is Rule.INHERITED]
    changed = [key for key in may_change if settings[key] != saved.options[key]]
    return [f"{key} from {saved.options[key]} to {settings[key]}" for key in changed]


def for_fine_tuning(settings: Settings, saved: StoredCheckpoint) -> Settings:
    rules = {key: option.policy.fine_tuning for key, option in OPTIONS.items()}
    settings = _inherit(settings, saved, rules)
    settings = with_former_values(settings, [key for key in still_as_before(saved.options) if rules[key] is Rule.FIXED])
    _refuse_changes(settings, saved, rules, "Remove the option, or train from scratch.")
    return settings


def for_scoring(settings: Settings, saved: StoredCheckpoint, needs_model: bool = True) -> Settings:
    """Split dates are not taken here. They hold only for the same data, and `Samples` finds out whether it is."""
    rules = {key: option.policy.scoring for key, option in OPTIONS.items()}
    for key in saved.newer_options:
        if OPTIONS[key].policy.per_machine:  # the run never chose it, and today's default gives the same scores
            rules[key] = Rule.IGNORED
    if not needs_model:
        rules["model.network"] = Rule.IGNORED
    if not saved.fitted.seen_until:  # its rows have no dates, so there is nothing to split by
        rules["data.split"] = Rule.INHERITED
    settings = _inherit(settings, saved, rules)
    settings = _scoring_as_it_was(settings, saved)
    _refuse_changes(settings, saved, rules, "Remove the option; the checkpoint brings its own.")
    return settings


def samples_to_score(settings: Settings, saved: StoredCheckpoint) -> Samples:
    """The data as the checkpoint would score it. This needs no model, so a network of the user's need not be named."""
    options = for_scoring(settings, saved, needs_model=False).data.with_absolute_paths()
    return Samples(options, saved.fitted, same_file=options.path == saved.data["options"]["path"])


def naming_its_network(settings: Settings, saved: StoredCheckpoint) -> Settings:
    """Where several runs are loaded, the user names a class for each. This keeps only the checkpoint's own."""
    network = saved.options["model.network"]
    if network in settings.named_networks:
        return settings.with_values({"model.network": network})
    if settings.named_networks:
        return settings.without(["model.network"])
    return settings


def _inherit(settings: Settings, saved: StoredCheckpoint, rules: Rules) -> Settings:
    taken = {key: value for key, value in saved.options.items() if rules[key] is not Rule.IGNORED}
    if _is_a_cache(saved.options["data.cache_dir"]):
        taken["data.cache_dir"] = saved.options["data.cache_dir"]
    if "model.network" in taken and taken["model.network"] not in NETWORKS:
        class_path = taken.pop("model.network")  # a checkpoint must never choose what is imported
        if not settings.is_given("model.network"):
            raise UserError(f"{saved.path}: {must_be_named(class_path)}")
    try:
        settings = settings.inheriting(taken)
    except UserError as error:
        raise UserError(f"{saved.path}: its options cannot be used: {error}") from error
    if saved.is_imported:  # its shape came from its weights, so a shipped config's shape does not apply
        fixed = [key for key in taken if rules[key] is Rule.FIXED and not settings.is_users(key)]
        settings = settings.with_values({key: taken[key] for key in fixed})
    return settings


def _is_a_cache(folder: object) -> bool:
    """A stranger's checkpoint could name any folder, so one is used only if it already holds converted tables."""
    return any(Path(str(folder)).glob(f"*/{FACTS}"))


def _offer_newer_defaults(settings: Settings, saved: StoredCheckpoint) -> None:
    """A resumed run keeps even the options that only affect speed, to stay exact. Say where the default has changed."""
    for key in sorted(saved.newer_options):
        option = OPTIONS[key]
        former = saved.options[key]
        if option.policy.per_machine and settings[key] == former and former != option.default:
            console.say(f"This run keeps {key} {former}, with which it began. Try --{key}={option.default}.")


def _scoring_as_it_was(settings: Settings, saved: StoredCheckpoint) -> Settings:
    """Keep the former values of newer options, such as data.scoring, and the dates that the run validated on."""
    settings = with_former_values(settings, saved.newer_options | still_as_before(saved.options))
    # The default val_stride depends on data.scoring. Keep the old stride, so that validation uses the same dates.
    if settings.data.val_stride is None and settings.data.scoring != saved.options["data.scoring"]:
        return settings.with_values({"data.val_stride": _default_val_stride(saved)})
    return settings


def _default_val_stride(saved: StoredCheckpoint) -> int:
    return default_val_stride(saved.options["data.scoring"], saved.fitted.horizon)


def _refuse_changes(settings: Settings, saved: StoredCheckpoint, rules: Rules, fix: str) -> None:
    """Giving the very value that a default came to does not count as a change."""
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
    """What the options that were left open came to in this run."""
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
