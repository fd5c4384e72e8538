"""Bring what an earlier release stored up to today's form. Nothing else in the package knows of older formats.

Each reader calls its migration once, as it loads. An option that is newer than a stored run gets its default, so a new
option needs no entry here. It is in `config/` because configs are migrated too, and all other readers lie above.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from stocklstm.common.storage import plain
from stocklstm.config.options import DATE_KEYS, OPTIONS, RUN_KEYS, DataOptions, ModelOptions, iso_date
from stocklstm.config.value_types import typed

_REMOVED_OPTIONS = ("data.reading_version",)
# Runs up to 198f601 stored no checksum of their files. These keys of their summary's `data` stand in for it.
_FILE_FACTS = ("kind", "left_out", "first_date", "rules")
# They stored a `reading_version` of 1 to 3. For each, words in the names of the counted rules that were corrected next.
_CORRECTED_AFTER = {
    1: ["no adjusted ones", "delisting", "between the usual dates"],
    2: ["quotation unit", "suspended", "currency"],
    3: [
        "no true price",
        "run past a halt",
        "no return",
        "missing day",
        "new stocks",
        "basis",
        "another currency",
        "delisting",
        "that wait",
        "standard row",
        "today's values",
        "not a common stock",
        "flagged as no members",
    ],
}
_SAFE_SIDE_FILES_FROM = 3  # earlier versions misread some side files, and guessed lags that look ahead


def without_removed_options(options: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Drop the options that no longer exist. `prefix` is their section, if the keys lack it."""
    return {key: value for key, value in options.items() if prefix + key not in _REMOVED_OPTIONS}


def upgrade_checkpoint(content: Mapping[str, Any], summary: Mapping[str, Any] | None) -> dict[str, Any]:
    """Migrate a checkpoint. `summary` is its run's, and holds facts that older checkpoints lack."""
    upgraded = dict(content)
    upgraded["StockDataModule"] = upgrade_data_state(content["StockDataModule"], summary)
    upgraded["hyper_parameters"] = _defaults(ModelOptions.declared(), "model.") | content["hyper_parameters"]
    record = content.get("callbacks", {}).get("RunRecord")
    if record:
        options = _defaults(RUN_KEYS) | record["options"]
        upgraded["callbacks"] = content["callbacks"] | {"RunRecord": record | {"options": options}}
    return upgraded


def upgrade_data_state(state: Mapping[str, Any], summary: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Migrate the state of a StockDataModule."""
    facts = summary["data"] if summary else {}
    options = _defaults(DataOptions.declared(), "data.") | without_removed_options(state["options"], "data.")
    version = state["options"].get("reading_version", 1)
    timings = state.get("join_timings") or _join_timings_in_words(facts.get("joins", []))
    if version >= _SAFE_SIDE_FILES_FROM:
        timings = [_with_safe_lag(*pair) for pair in zip(timings, options["join"] or [], strict=False)]
    elif "reading_version" in state["options"] or "join_timings" not in state:  # today's runs store no version
        timings = [timing | {"may_look_ahead": True} for timing in timings]
    later_fields: dict[str, Any] = {
        "own_features": [],
        "target_scale": 1.0,
        "sharing": {"labels": 1, "weeks": 0},  # unknown, and exact windows are never longer than in training
        "checksum": facts.get("checksum"),  # a summary has it once today's code has resumed the run
        "file_facts": {key: facts[key] for key in _FILE_FACTS if key in facts} | {"reading_version": version},
    }
    scaler = {"market_wide": []} | state["scaler"]
    return later_fields | dict(state) | {"scaler": scaler, "options": options, "join_timings": timings}


def shows_a_correction(then: Mapping[str, Any], now: Mapping[str, Any], has_side_files: bool) -> bool:
    """Judge from a run's `file_facts` and today's whether a correction, and not an edit, has changed its table.

    A correction reads as many rows as before. One of the main file also uses other columns, or counts other rows.
    """
    if "rules" not in then:  # the checkpoint was taken out of its run
        return False
    version = then["reading_version"]
    corrected = [word for after, words in _CORRECTED_AFTER.items() if after >= version for word in words]

    def traces(facts: Mapping[str, Any]) -> tuple[object, ...]:
        counts = {rule: count for rule, count in facts["rules"].items() if any(word in rule for word in corrected)}
        columns = (facts["kind"], set(facts["left_out"]), facts["first_date"] is None)
        return counts, columns

    has_same_rows = then["rules"]["rows read"] == now["rules"]["rows read"]
    may_have_misread_them = has_side_files and version < _SAFE_SIDE_FILES_FROM
    return has_same_rows and (may_have_misread_them or traces(then) != traces(now))


def upgrade_summary(summary: Mapping[str, Any]) -> dict[str, Any]:
    """Migrate a run's summary.json."""
    if "settings" not in summary:  # imported weights were never trained here
        return dict(summary)
    settings = {"network": "lstm", "scoring": "exact"} | summary["settings"]
    return {"kernel": "torch", "monitor": "loss"} | dict(summary) | {"settings": settings}


def upgrade_study(study: Mapping[str, Any]) -> dict[str, Any]:
    """Migrate a study.json. It holds no option that depends on the machine, and no ckpt_path."""
    keys = [key for key, option in OPTIONS.items() if not option.policy.per_machine and key != "ckpt_path"]
    options = _defaults(keys) | without_removed_options(study["options"])
    for name in DATE_KEYS:  # they were stored as the user had spelled them
        options[f"data.{name}"] = iso_date(name, options[f"data.{name}"])
    # A time limit such as {hours: 1} was stored as text.
    options["trainer.max_time"] = typed(options["trainer.max_time"], OPTIONS["trainer.max_time"].type)
    return {"report": {}} | dict(study) | {"options": options}


def upgrade_trial(trial: Mapping[str, Any]) -> dict[str, Any]:
    """Migrate one of a sweep's trials. Where `can_retry` is missing, the error's text tells it."""
    error = trial.get("error") or ""
    can_retry = error.startswith("Out of memory") or ": no such file" in error
    return {"can_retry": can_retry} | dict(trial)


def upgrade_doctor_result(result: Mapping[str, Any]) -> dict[str, Any]:
    """Migrate a doctor.json."""
    return {"kernel": "torch"} | dict(result)


def _defaults(keys: Iterable[str], prefix: str = "") -> dict[str, Any]:
    return {key.removeprefix(prefix): plain(OPTIONS[key].default) for key in keys}


def _with_safe_lag(timing: dict[str, Any], entry: Any) -> dict[str, Any]:
    """Migrate the timing of an entry of `data.join`. 198f601 guessed one lag for a file: 0 for days, and for months."""
    if isinstance(entry, dict) and entry.get("lag") is not None:
        return timing | {"is_given": True}
    safe = {"lag": 1, "next_month": timing["by_month"]} if timing["lag"] == 0 else {}
    return timing | {"for_whole_file": True, "trained_lag": timing["lag"]} | safe


def _join_timings_in_words(descriptions: list[str]) -> list[dict[str, Any]]:
    """Read each join's timing from its description, which is all that b87ff71 stored of it."""
    pattern = r"(.*?) from .*: used from (\d+) days after that date \(lag\), for up to (\d+) days"
    matches = [re.match(pattern, words) for words in descriptions]
    return [
        {"features": match[1].split(", "), "lag": int(match[2]), "max_age": int(match[3]), "by_month": False}
        for match in matches
        if match
    ]
