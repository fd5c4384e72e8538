"""Propose a sweep's next trial, from a grid or through Optuna. All state is the list of earlier trials."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from stocklstm.common.errors import UserError
from stocklstm.config.assigning import CONFIG, require_known
from stocklstm.config.commands import SweepOptions
from stocklstm.config.options import SECTION_NAMES, policy_of
from stocklstm.studies.trials import Trial

Space = dict[str, Any]  # for each dotted key, a list of values or a range {low, high, log}
Propose = Callable[[list[Trial]], dict[str, Any]]  # from the earlier trials to the next one's values
_OPTUNA_TRIALS = 20
_RANDOM_TRIALS_FIRST = 5


def plan_search(options: SweepOptions, seed: int) -> tuple[int, Propose]:
    """Check the search, and return its number of trials and the function that proposes each."""
    space = options.search
    if not space:
        raise UserError("Nothing to search. Give values for a key, as in --search.model.learning_rate=[0.001,0.003].")
    for key, values in space.items():
        _check_searched(key, values, options.method)
    if options.method == "optuna":
        return options.trials or _OPTUNA_TRIALS, partial(ask_optuna, space, seed)
    combinations = itertools.islice(itertools.product(*space.values()), options.trials)
    grid = [dict(zip(space, values, strict=True)) for values in combinations]
    return len(grid), lambda earlier: grid[len(earlier)]


def ask_optuna(space: Space, seed: int, earlier: list[Trial]) -> dict[str, Any]:
    """Return the values that Optuna proposes next.

    A new Optuna study is given all earlier trials each time, so an interruption changes no later proposal. Optuna
    cannot hold a value such as head_sizes, so it chooses among listed values by their positions.
    """
    optuna = _import_optuna()
    distributions = {key: _distribution(optuna, values) for key, values in space.items()}
    listed = {key: values for key, values in space.items() if isinstance(values, list)}
    sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS_FIRST, seed=(seed + len(earlier)) % 2**32)
    study = optuna.create_study(sampler=sampler)
    for trial, cost in _with_costs(earlier):
        params = {key: listed[key].index(value) if key in listed else value for key, value in trial.values.items()}
        study.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, value=cost))
    asked = study.ask(distributions).params
    return {key: listed[key][param] if key in listed else param for key, param in asked.items()}


def _check_searched(key: str, values: Any, method: str) -> None:
    if not policy_of(key).searchable or key in (CONFIG, *SECTION_NAMES):
        raise UserError(
            f"--search.{key}: trials that differ in it cannot be compared on the validation period. Remove it."
        )
    if _is_range(values):
        if method == "grid":
            raise UserError(f"--search.{key} is a range. List its values, or add --method=optuna.")
    elif not isinstance(values, list) or not values:
        fix = "Give a list, or a range such as {low: 0.001, high: 0.01, log: true}."
        raise UserError(f"--search.{key} is {values!r}. {fix}")
    require_known("sweep", key, "--search: ")


def _is_range(values: Any) -> bool:
    if not isinstance(values, dict) or values.keys() - {"log"} != {"low", "high"}:
        return False
    low = values["low"]
    high = values["high"]
    if not isinstance(low, int | float) or not isinstance(high, int | float):
        return False
    return low < high and (low > 0 or not values.get("log"))


def _with_costs(trials: list[Trial]) -> list[tuple[Trial, float]]:
    """Return each ended trial with its cost. One that failed gets the worst, to steer the search away from it."""
    ended = [trial for trial in trials if trial.status != "running"]
    known = [trial.costs[-1] for trial in ended if trial.costs and math.isfinite(trial.costs[-1])]
    if not known:
        return []
    worst = max(known)
    return [(trial, worst if trial.status == "failed" else min(trial.costs[-1], worst)) for trial in ended]


def _distribution(optuna: ModuleType, values: Any) -> Any:
    if isinstance(values, list):
        return optuna.distributions.CategoricalDistribution(range(len(values)))
    is_whole = isinstance(values["low"], int) and isinstance(values["high"], int)
    kind = optuna.distributions.IntDistribution if is_whole else optuna.distributions.FloatDistribution
    return kind(values["low"], values["high"], log=values.get("log", False))


def _import_optuna() -> ModuleType:
    try:
        import optuna
    except ImportError:
        raise UserError("--method=optuna needs Optuna. Run: pip install optuna") from None
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return optuna
