"""Which of a name's runs `--ckpt_path=last` or `best` means: the newest whose options match the command's."""

from contextlib import suppress
from typing import Any

import yaml

from stocklstm import console
from stocklstm.config.files import as_argument, flattened
from stocklstm.config.options import DATE_KEYS, OPTIONS, SCORING, iso_date, policy_of
from stocklstm.config.parser import Config
from stocklstm.config.policies import Rule
from stocklstm.errors import UserError
from stocklstm.run_store.run import Run, runs_in
from stocklstm.storage import plain


def matching_run(config: Config) -> Run | None:
    """If none matches, the newest: it is then refused, by the options that differ."""
    differences = {run: _differences(config, run) for run in runs_in(config.root / config.name)}
    if exact := next((run for run, found in differences.items() if not found), None):
        return exact
    # An option that the command leaves out is taken from the checkpoint.
    possible = {run: found for run, found in differences.items() if not any(map(config.is_given, found))}
    if not possible:
        return next(iter(differences), None)
    newest, *older = possible
    if config.command not in SCORING:
        for other in (other for other in older if possible[other] != possible[newest]):
            both = ", and ".join(f"{run.folder.name} has {_words(possible[run])}" for run in (newest, other))
            raise UserError(f"{newest.folder.parent}: {both}. Add the options of one of them, or give its folder.")
        console.say(f"Continuing {newest.folder}, which has {_words(possible[newest])}.")
    return newest


def _differences(config: Config, run: Run) -> dict[str, Any]:
    """The run's values of the options that cannot change in a resume, where the command's are others."""
    stored, resolved = {}, {}
    with suppress(OSError, yaml.YAMLError, UserError, KeyError, AttributeError):  # a damaged file is told of later
        stored = flattened(yaml.safe_load((run.folder / "config.yaml").read_bytes()))
        data = run.summary["data"]  # spelling out what a default came to is no difference
        resolved = {f"data.{key}": value for key, value in (data | data["split"]).items()}
    now = {key: plain(config[key]) for key in OPTIONS if policy_of(key).resume in (Rule.FIXED, Rule.SAME_DATA)}
    now |= {f"data.{key}": getattr(config.data, key) for key in DATE_KEYS}
    stored |= {f"data.{key}": iso_date(key, stored.get(f"data.{key}")) for key in DATE_KEYS if stored}
    ignored = {"data.reading_version", *(key for key in now if policy_of(key).per_machine)}  # files may have moved
    ignored |= {"seed_everything"} if config["seed_everything"] is True else set()
    return {
        key: was
        for key, was in stored.items()
        if key in now.keys() - ignored and now[key] != was and not (was is None and now[key] == resolved.get(key))
    }


def _words(options: dict[str, Any]) -> str:
    return ", ".join(f"{key} {as_argument(value)}" for key, value in sorted(options.items()))
