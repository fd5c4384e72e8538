"""Propose a sweep's next trial, from a grid or through Optuna. All state is the list of earlier trials."""

import itertools
import math
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from stocklstm.config.assigning import CONFIG, require_known
from stocklstm.config.commands import SweepOptions
from stocklstm.config.options import SECTION_NAMES, policy_of
from stocklstm.errors import UserError
from stocklstm.studies.trials import Trial

Space = dict[str, Any]  # for each dotted key, a list of values or a range {low, high, log}
_OPTUNA_TRIALS = 20
_RANDOM_TRIALS_FIRST = 5


@dataclass(frozen=True)
class Grid:
    combinations: list[dict[str, Any]]

    @property
    def count(self) -> int:
        return len(self.combinations)

    def next_values(self, earlier: list[Trial]) -> dict[str, Any]:
        return self.combinations[len(earlier)]


@dataclass(frozen=True)
class OptunaSearch:
    """Optuna cannot hold a value such as head_sizes, so it chooses among listed values by their positions."""

    space: Space
    count: int
    seed: int

    def next_values(self, earlier: list[Trial]) -> dict[str, Any]:
        """A new Optuna study is given all earlier trials each time, so an interruption changes no later proposal."""
        optuna = _import_optuna()
        distributions = {key: _distribution(optuna, values) for key, values in self.space.items()}
        seed = (self.seed + len(earlier)) % 2**32
        study = optuna.create_study(
            sampler=optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS_FIRST, seed=seed)
        )
        for trial, cost in _with_costs(earlier):
            params = {key: self._as_param(key, value) for key, value in trial.values.items()}
            study.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, value=cost))
        asked = study.ask(distributions).params
        return {key: self._as_value(key, param) for key, param in asked.items()}

    def _as_param(self, key: str, value: Any) -> Any:
        return self.space[key].index(value) if isinstance(self.space[key], list) else value

    def _as_value(self, key: str, param: Any) -> Any:
        return self.space[key][param] if isinstance(self.space[key], list) else param


Search = Grid | OptunaSearch


def search_of(options: SweepOptions, seed: int) -> Search:
    space = options.search
    if not space:
        raise UserError("Nothing to search. Give values for a key, as in --search.model.learning_rate=[0.001,0.003].")
    for key, values in space.items():
        _check_searched(key, values, options.method)
    if options.method == "optuna":
        return OptunaSearch(space, options.trials or _OPTUNA_TRIALS, seed)
    combinations = itertools.islice(itertools.product(*space.values()), options.trials)
    return Grid([dict(zip(space, values, strict=True)) for values in combinations])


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
    """Each ended trial with its cost. One that failed gets the worst, to steer the search away from it."""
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
