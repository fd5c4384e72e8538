"""Bring what an earlier release stored up to today's form. Each reader calls this once, as it loads.

An option that is newer than a stored run needs no entry here if its default is how that run behaved.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from stocklstm.config.options import DATE_KEYS, OPTIONS, RUN_KEYS, DataOptions, ModelOptions, iso_date
from stocklstm.config.value_types import typed
from stocklstm.storage import plain

# How runs behaved before these options existed, where that is not today's default.
_FORMER_VALUES = {
    "data.reading_version": 1,
    "model.kernel": "torch",
}


def former_value(key: str) -> Any:
    """The value to assume for a run or a study that was stored before the option existed."""
    return _FORMER_VALUES.get(key, plain(OPTIONS[key].default))


def with_later_options(stored: Mapping[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    """The stored options, by dotted key, and the former value of each of `keys` that they lack."""
    missing = [key for key in keys if key not in stored]
    return dict(stored) | {key: former_value(key) for key in missing}


def upgrade_data_state(state: Mapping[str, Any]) -> dict[str, Any]:
    """The state of a StockDataModule, with the facts and options that later releases added."""
    later_facts = {"own_features": [], "target_scale": 1.0, "sharing": None, "join_timings": []}
    upgraded = later_facts | dict(state)
    upgraded["scaler"] = {"market_wide": []} | dict(state["scaler"])
    upgraded["options"] = _with_later_fields(state["options"], DataOptions.declared())
    return upgraded


def join_timings_in(summary: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Earlier releases stored a join's timing only in words, in the run's summary."""
    pattern = r"(.*?) from .*: used from (\d+) days after that date \(lag\), for up to (\d+) days"
    matches = [re.match(pattern, words) for words in summary["data"].get("joins", [])]
    return [
        {"features": match[1].split(", "), "lag": int(match[2]), "max_age": int(match[3]), "by_month": False}
        for match in matches
        if match
    ]


def upgrade_checkpoint(content: Mapping[str, Any]) -> dict[str, Any]:
    upgraded = dict(content)
    upgraded["StockDataModule"] = upgrade_data_state(content["StockDataModule"])
    upgraded["hyper_parameters"] = _with_later_fields(content["hyper_parameters"], ModelOptions.declared())
    record = _run_record(content)
    if record:
        options = with_later_options(record["options"], RUN_KEYS)
        upgraded["callbacks"] = content["callbacks"] | {"RunRecord": record | {"options": options}}
    return upgraded


def checkpoint_options(content: Mapping[str, Any]) -> dict[str, Any]:
    """The options that a checkpoint holds, by dotted key."""
    options = {f"model.{name}": value for name, value in content["hyper_parameters"].items()}
    options |= {f"data.{name}": value for name, value in content["StockDataModule"]["options"].items()}
    record = _run_record(content)
    if record:
        options |= {key: value for key, value in record["options"].items() if key in RUN_KEYS}
    return {key: value for key, value in options.items() if key in OPTIONS}


def upgrade_study(study: Mapping[str, Any]) -> dict[str, Any]:
    """A study.json. It holds no option that depends on the machine, and no ckpt_path."""
    keys = [key for key, option in OPTIONS.items() if not option.policy.per_machine and key != "ckpt_path"]
    options = with_later_options(study["options"], keys)
    for name in DATE_KEYS:  # they were stored as the user had spelled them
        options[f"data.{name}"] = iso_date(name, options[f"data.{name}"])
    # A time limit such as {hours: 1} was stored as text.
    options["trainer.max_time"] = typed(options["trainer.max_time"], OPTIONS["trainer.max_time"].type)
    return dict(study) | {"options": options}


def upgrade_trial(trial: Mapping[str, Any]) -> dict[str, Any]:
    """One of a sweep's trials. Earlier releases stored no `can_retry`, so it is read from the error's text."""
    error = trial.get("error") or ""
    can_retry = error.startswith("Out of memory") or ": no such file" in error
    return {"can_retry": can_retry} | dict(trial)


def upgrade_summary(summary: Mapping[str, Any]) -> dict[str, Any]:
    """A run's summary.json."""
    if "settings" not in summary:  # imported weights were never trained here
        return dict(summary)
    later_settings = {"network": former_value("model.network"), "scoring": former_value("data.scoring")}
    upgraded = {"kernel": former_value("model.kernel"), "monitor": former_value("monitor")} | dict(summary)
    upgraded["settings"] = later_settings | summary["settings"]
    return upgraded


def upgrade_doctor_result(result: Mapping[str, Any]) -> dict[str, Any]:
    return {"kernel": former_value("model.kernel")} | dict(result)


def _run_record(content: Mapping[str, Any]) -> dict[str, Any] | None:
    return content.get("callbacks", {}).get("RunRecord")


def _with_later_fields(stored: Mapping[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    """As `with_later_options`, for one section that was stored without its prefix."""
    former = {key.partition(".")[2]: former_value(key) for key in keys}
    return former | dict(stored)
