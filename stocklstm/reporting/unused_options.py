"""Refuse a typed option that a report cannot use, and warn of one from elsewhere. None is accepted and ignored."""

from collections.abc import Collection, Mapping
from typing import Any

from stocklstm.common import console
from stocklstm.common.errors import UserError
from stocklstm.common.storage import plain
from stocklstm.config.assigning import CONFIG
from stocklstm.config.assignments import Source
from stocklstm.config.commands import USED_BY_REPORT
from stocklstm.config.declaration import Rule
from stocklstm.config.options import DATE_KEYS, OPTIONS, SECTION_NAMES, ReadingOptions
from stocklstm.config.settings import Settings
from stocklstm.runs.checkpoints import StoredCheckpoint

WithDoubts = tuple[Settings, list[str]]  # the settings that are used, and doubts about those that were dropped

_FOR_ANY_DATA = {
    *ReadingOptions.declared(),
    "data.path",
    "data.cache_dir",
    "data.max_gap",
    "data.price_limits",
    "data.accept",
    "threads",
}
_FOR_A_FILE = {*_FOR_ANY_DATA, "data.look_back", "data.label_lag", "data.scaling"}  # the baselines read windows
_FOR_A_MODEL = {*_FOR_ANY_DATA, *USED_BY_REPORT, "data.micro_batch_size", "model.layout"}


def for_a_run(settings: Settings, saved: StoredCheckpoint) -> WithDoubts:
    """Drop the settings that a run has no use for. Its own value is no mistake, so its config can be passed."""
    # A change to one of these is refused where the checkpoint's options are inherited.
    used = _FOR_A_MODEL | {key for key, option in OPTIONS.items() if option.policy.scoring is Rule.FIXED}
    scoring = settings.data.scoring if settings.is_given("data.scoring") else saved.options["data.scoring"]
    if scoring == "shared" and settings.data.labels_per_sequence < saved.options["data.labels_per_sequence"]:
        used.add("data.labels_per_sequence")
    if settings.origin_of("trainer.precision").source is Source.PYTHON:  # in a config, it is that of training
        used.add("trainer.precision")
    names_a_class = saved.options["model.network"] in settings.named_networks or (
        settings.named_networks and settings["against"]
    )
    if not names_a_class:
        used.remove("model.network")
    dates = {f"data.{name}": saved.fitted.dates[name] for name in DATE_KEYS}
    return _without_unused(settings, used, [saved.options, dates], "The run has settled that")


def for_a_file(settings: Settings) -> WithDoubts:
    """Drop the settings that a file of scores has no use for."""
    defaults = {key: plain(option.default) for key, option in OPTIONS.items() if key != "data.scoring"}
    return _without_unused(settings, _FOR_A_FILE, [defaults], "A file of scores has no use for that")


def _bears_on_results(key: str, settings: Settings) -> bool:
    """Tell whether a user could expect it to change a report. A config also says how training is logged and stopped."""
    return key.startswith(("data.", "model.")) or not settings.origin_of(key).file


def _without_unused(
    settings: Settings, used: Collection[str], harmless: list[Mapping[str, Any]], cause: str
) -> WithDoubts:
    """Refuse, or warn of and drop, what is not `used`. `harmless` holds values that would change nothing."""
    accepted = {CONFIG, *SECTION_NAMES, *used, *settings.own.declared()}
    others = list(dict.fromkeys(each.key for each in settings.assignments if each.key not in accepted))
    unused = [key for key in others if not any(key in each and each[key] == settings[key] for each in harmless)]
    unused = [key for key in unused if _bears_on_results(key, settings)]
    for key in unused:
        if settings.origin_of(key).source is Source.COMMAND_LINE:
            is_date = key.removeprefix("data.") in DATE_KEYS
            fix = "To judge fewer dates, use --start and --end." if is_date else "Remove it; --help lists its options."
            raise UserError(f"`stocklstm report` does not use --{key}. {cause}. {fix}")
    if unused:
        console.warn(f"`stocklstm report` does not use {', '.join(unused)}.")
    of_data = ", ".join(key for key in unused if key.startswith("data."))  # such as a later test_start
    doubts = [f"The report does not follow {of_data} as it was given. {cause}."] if of_data else []
    return settings.without(others), doubts
