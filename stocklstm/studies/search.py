"""Propose a sweep's next trial, from a grid or through Optuna. All state is the list of earlier trials."""

import itertools
from dataclasses import dataclass, field
from typing import Any

from stocklstm.config.files import SECTION_NAMES
from stocklstm.config.options import policy_of
from stocklstm.errors import UserError


@dataclass
class Trial:
    number: int
    values: dict[str, Any]
    status: str = "running"  # then finished, pruned or failed
    losses: list[float] = field(default_factory=list)  # the best so far, at each validation
    pruned: bool = False
    error: str | None = None
    seconds: dict[str, float] = field(default_factory=dict)
    samples_per_second: float | None = None
    val_labels: int | None = None


def check_space(space: dict[str, Any], method: str) -> None:
    if not space:
        raise UserError("Nothing to search. Give values for a key, as in --search.model.learning_rate=[0.001,0.003].")
    for key, values in space.items():
        if not policy_of(key).searchable or key in ("config", *SECTION_NAMES):
            fix = "Remove it."
            raise UserError(f"--search.{key}: trials that differ in it cannot be compared by validation loss. {fix}")
        if _is_range(values) and method == "grid":
            raise UserError(f"--search.{key} is a range. List its values, or add --method=optuna.")
        if not _is_range(values) and not (isinstance(values, list) and values):
            fix = "Give a list, or a range such as {low: 0.001, high: 0.01, log: true}."
            raise UserError(f"--search.{key} is {values!r}. {fix}")


def grid(space: dict[str, Any]) -> list[dict[str, Any]]:
    return [dict(zip(space, values, strict=True)) for values in itertools.product(*space.values())]


def ask_optuna(space: dict[str, Any], earlier: list[Trial], seed: int) -> dict[str, Any]:
    """A new Optuna study is given all earlier trials each time, so an interruption changes no later proposal."""
    try:
        import optuna
        from optuna import distributions
    except ImportError:
        raise UserError("--method=optuna needs Optuna. Run: pip install optuna") from None

    def distribution(values: Any) -> Any:
        if isinstance(values, list):  # by position, since Optuna cannot hold a list such as head_sizes
            return distributions.CategoricalDistribution(range(len(values)))
        whole = isinstance(values["low"], int) and isinstance(values["high"], int)
        kind: Any = distributions.IntDistribution if whole else distributions.FloatDistribution
        return kind(values["low"], values["high"], log=values.get("log", False))

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    shapes = {key: distribution(values) for key, values in space.items()}
    sampler = optuna.samplers.TPESampler(n_startup_trials=5, seed=(seed + len(earlier)) % 2**32)
    study = optuna.create_study(sampler=sampler)
    earlier = [trial for trial in earlier if trial.status != "running"]
    worst = max((trial.losses[-1] for trial in earlier if trial.losses), default=None)
    for trial in earlier if worst is not None else []:
        values = trial.values.items()
        params = {key: space[key].index(value) if isinstance(space[key], list) else value for key, value in values}
        loss = worst if trial.status == "failed" else trial.losses[-1]  # steer away from what fails
        study.add_trial(optuna.trial.create_trial(params=params, distributions=shapes, value=loss))
    asked = study.ask(shapes).params.items()
    return {key: space[key][value] if isinstance(space[key], list) else value for key, value in asked}


def _is_range(values: Any) -> bool:
    if not isinstance(values, dict) or not {"low", "high"} <= values.keys() <= {"low", "high", "log"}:
        return False
    low, high = values["low"], values["high"]
    numbers = isinstance(low, int | float) and isinstance(high, int | float)
    return numbers and low < high and (low > 0 or not values.get("log"))
