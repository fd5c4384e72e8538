"""Which of a name's runs `--ckpt_path=last` or `best` means: the newest whose options match the command's."""

from typing import Any

from stocklstm import console
from stocklstm.compat.older_runs import still_as_before
from stocklstm.config.assigning import assign
from stocklstm.config.files import read_config
from stocklstm.config.options import DATE_KEYS, OPTIONS, iso_date
from stocklstm.config.policies import TRAINING, Rule
from stocklstm.config.settings import Settings
from stocklstm.config.yaml_text import as_argument
from stocklstm.errors import UserError
from stocklstm.run_store.run import Run, runs_in

# The options that a resume cannot change. Files may have moved, so paths are left out, and so is any option that no
# command offers: those always come from the checkpoint.
_COMPARED = [
    key
    for key, option in OPTIONS.items()
    if option.policy.resume in (Rule.FIXED, Rule.SAME_DATA) and not option.policy.per_machine and option.policy.commands
]
_DATES = [f"data.{name}" for name in DATE_KEYS]


def matching_run(settings: Settings) -> Run | None:
    """If none matches, it is the newest run. The checks on its checkpoint then name the options that differ."""
    runs = runs_in(settings.root / settings.name)
    if not runs:
        return None
    differences = {run: _differences(settings, run) for run in runs}
    exact = [run for run in runs if not differences[run]]
    if exact:
        return exact[0]
    # A run that differs only in options that the command leaves out will do, since those come from its checkpoint.
    possible = [run for run in runs if not any(map(settings.is_given, differences[run]))]
    if not possible:
        return runs[0]
    newest = possible[0]
    if settings.command in TRAINING:
        _require_alike(possible, differences)
        console.say(f"Continuing {newest.folder}, which has {_listed(differences[newest])}.")
    return newest


def _require_alike(runs: list[Run], differences: dict[Run, dict[str, Any]]) -> None:
    """Training writes into the run that it continues, so it must not guess between two."""
    newest, *older = runs
    unlike = [run for run in older if differences[run] != differences[newest]]
    if unlike:
        both = ", and ".join(f"{run.folder.name} has {_listed(differences[run])}" for run in (newest, unlike[0]))
        raise UserError(f"{newest.folder.parent}: {both}. Add the options of one of them, or give its folder.")


def _differences(settings: Settings, run: Run) -> dict[str, Any]:
    """The run's value of each compared option that differs from the command's."""
    resolved = _resolved_defaults(run)
    differences = {}
    options = _stored_options(run)
    as_before = still_as_before(options)
    for key, stored in options.items():
        if key in as_before and not settings.is_users(key):
            continue
        now = settings[key]
        spells_out_default = stored is None and now == resolved.get(key)
        asks_for_any_seed = key == "seed_everything" and now is True
        if now != stored and not spells_out_default and not asks_for_any_seed:
            differences[key] = stored
    return differences


def _stored_options(run: Run) -> dict[str, Any]:
    """From config.yaml, which is quicker to read than a checkpoint. If it is damaged, no option is known to differ."""
    options = {}
    try:
        with console.muted():
            file = read_config(str(run.folder / "config.yaml"))
        for key in file.values.keys() & _COMPARED:
            (assignment,) = assign("fit", key, file.values[key], file.origin_of(key))
            options[key] = iso_date(key, assignment.value) if key in _DATES else assignment.value
    except UserError:
        return {}
    return options


def _resolved_defaults(run: Run) -> dict[str, Any]:
    """What the `data.` options that were left open came to, such as the label and the split dates."""
    try:
        facts = run.summary["data"]
        return {f"data.{name}": value for name, value in (facts | facts["split"]).items()}
    except (UserError, KeyError):  # it has no summary yet
        return {}


def _listed(options: dict[str, Any]) -> str:
    return ", ".join(f"{key} {as_argument(value)}" for key, value in sorted(options.items()))
