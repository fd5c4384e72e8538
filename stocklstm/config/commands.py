"""The commands that take a config, and the options that belong to one of them."""

import os
from dataclasses import dataclass
from typing import Any, Literal

from stocklstm.config.declaration import Option, Options, option
from stocklstm.config.options import OPTIONS
from stocklstm.config.policies import ONE_COMMAND
from stocklstm.errors import UserError


@dataclass(frozen=True)
class PrepareOptions(Options):
    """`prepare`"""

    json: bool = option(False, "Print the facts as JSON, and nothing else, on standard output.", ONE_COMMAND)


@dataclass(frozen=True, kw_only=True)
class PositionOptions(Options):
    """How scores become positions."""

    groups: int | None = option(
        None,
        "Groups that stocks are sorted into. Default: 10, or fewer for few stocks.",
        ONE_COMMAND,
        least=2,
        most=100,
    )
    top: int | None = option(
        None, "Hold this many stocks long and as many short, in place of groups.", ONE_COMMAND, least=1
    )
    weighting: Literal["equal", "value", "score"] | None = option(
        None,
        "Of the main strategy: `equal`, `value` or `score`. Default: `score` after model.loss sharpe, else `equal`.",
        ONE_COMMAND,
    )
    hold: int | None = option(
        None, "Periods for which a portfolio is held. Default: the label's span.", ONE_COMMAND, least=1, most=10_000
    )
    buffer: float = option(
        0.0,
        "Keep a stock until it is this share of the stocks beyond its side: with ten groups, 0.1 keeps the top fifth.",
        ONE_COMMAND,
        least=0,
        most=0.5,
    )
    sectors: str | dict[str, Any] | None = option(
        None,
        "A file of id and sector, and perhaps date. Default: the data's SICCD.",
        ONE_COMMAND,
        names_files=True,
    )
    neutral: bool = option(False, "Rank stocks within their sectors.", ONE_COMMAND)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weighting == "score" and (self.buffer or self.top):
            raise UserError("--weighting=score holds every stock, so --top and --buffer do not apply. Remove them.")


@dataclass(frozen=True)
class PredictOptions(PositionOptions):
    """`predict`"""

    ckpt_path: list[str] | None = option(
        None,
        "Checkpoints or run folders, which are averaged; `last` or `best`; or a walk-forward's folder.",
        ONE_COMMAND,
        names_files=True,
    )
    output: str = option("predictions.parquet", "A .parquet or .csv file.", ONE_COMMAND)
    start: str | None = option(None, "The first date to score, or `last` for the data's last.", ONE_COMMAND)
    end: str | None = option(None, "The last date to score.", ONE_COMMAND)
    positions: bool = option(False, "Add each stock's `weight` in the strategy that the report tests.", ONE_COMMAND)
    current: str | dict[str, Any] | None = option(
        None,
        "A file of the id and weight that you hold now. It adds `weight` and `trade`.",
        ONE_COMMAND,
        names_files=True,
    )


@dataclass(frozen=True)
class DoctorOptions(Options):
    """`doctor`"""

    output: str | None = option(
        None, "The folder for doctor.json, doctor.png and fast.yaml. Default: doctor/NAME beside the runs.", ONE_COMMAND
    )
    seconds: float = option(
        30.0,
        "How long to measure, once the data and the kernel are ready. It reports what it has by then.",
        ONE_COMMAND,
        least=0.1,
    )


@dataclass(frozen=True, kw_only=True)
class JobOptions(Options):
    jobs: int = option(1, "Runs at a time. They share out this machine's GPUs, or its cores.", ONE_COMMAND, least=1)
    slurm: dict[str, Any] | None = option(
        None,
        "Send each run out as a Slurm job with these sbatch options, such as {partition: gpu, minutes: 120}.",
        ONE_COMMAND,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in (self.slurm or {}).items():
            _check_sbatch_option(name, value)
        most = max(4, 2 * (os.cpu_count() or 1))
        if self.slurm is None and self.jobs > most:
            fix = "Lower it, or add --slurm."
            raise UserError(f"--jobs is {self.jobs}, and the limit on this machine is {most}. {fix}")


def _check_sbatch_option(name: str, value: Any) -> None:
    if name in ("time", "t"):  # YAML would read 4:00:00 as the number 14,400
        raise UserError("--slurm: give the time limit as minutes, such as {minutes: 240}.")
    is_plain = isinstance(value, str | int | float)
    if not is_plain or "\n" in f"{name}{value}":
        raise UserError(f"--slurm: {name} is {value!r}. Give sbatch's long options, each with one plain value.")
    if name == "minutes" and not (isinstance(value, int) and value >= 2):
        raise UserError(f"--slurm: minutes is {value!r}. Give a whole number of at least 2.")


@dataclass(frozen=True, kw_only=True)
class PortfolioOptions(PositionOptions):
    costs: list[float] = option(
        [],
        "Costs of each purchase and sale, in basis points. Default: 0, 5, 10 and 20.",
        ONE_COMMAND,
        least=0,
        most=10_000,
    )
    factors: list[str | dict[str, Any]] = option(
        [],
        "Files of factors' returns, such as Kenneth French's as downloaded, for alphas.",
        ONE_COMMAND,
        names_files=True,
    )
    trials: int | None = option(
        None,
        "How many models you tried in all, for a deflated Sharpe ratio. Default: those of the run's sweep.",
        ONE_COMMAND,
        least=1,
        most=10**9,
    )


@dataclass(frozen=True, kw_only=True)
class ReportOptions(PortfolioOptions):
    """`report`"""

    start: str | None = option(None, "The first date to judge.", ONE_COMMAND)
    end: str | None = option(None, "The last date to judge.", ONE_COMMAND)
    against: list[str | dict[str, Any]] = option(
        [], "Other runs, walk-forward folders or files of id, date and score.", ONE_COMMAND, names_files=True
    )
    importance: bool = option(False, "Shuffle each feature within dates, and measure the harm.", ONE_COMMAND)
    output: str | None = option(None, "The folder for the report. Default: the run's own.", ONE_COMMAND)


@dataclass(frozen=True)
class WalkForwardOptions(JobOptions, PortfolioOptions):
    """`walk-forward`: the first fold tests from data.test_start, by default 60% into the dates"""

    folds: int = option(4, "Test periods of equal length, each with a model of its own.", ONE_COMMAND, least=1)
    window: Literal["expanding", "rolling"] = option(
        "expanding", "Train on all earlier days, or (`rolling`) on as many as the first fold has.", ONE_COMMAND
    )
    seeds: list[int] = option([], "Train each fold once for each. Default: seed_everything alone.", ONE_COMMAND)
    train_days: int | None = option(
        None,
        "Periods before the first test, and with `rolling` before each. They include validation.",
        ONE_COMMAND,
        least=3,
    )
    val_days: int | None = option(
        None,
        "Periods of validation before each test. Default: a sixth of those before the first.",
        ONE_COMMAND,
        least=1,
    )
    test_days: int | None = option(None, "Periods in each test, in place of `folds`.", ONE_COMMAND, least=1)


@dataclass(frozen=True)
class SweepOptions(JobOptions):
    """`sweep`"""

    search: dict[str, Any] = option(
        {}, "For each config key, a list of values, or for Optuna a range {low, high, log}.", ONE_COMMAND
    )
    method: Literal["grid", "optuna"] = option("grid", "Try every combination, or let `optuna` choose.", ONE_COMMAND)
    trials: int | None = option(
        None, "How many to run. Default: the whole grid, or 20 with Optuna.", ONE_COMMAND, least=1
    )
    prune: bool = option(
        True, "Stop a trial whose loss is worse than the median of the finished ones at the same point.", ONE_COMMAND
    )


@dataclass(frozen=True)
class Command:
    own: type[Options] = Options  # the options that belong to this command alone
    subject: str | None = None  # the name, in its usage line, of the one word that it takes without a flag
    loads_several_runs: bool = False  # if so, --model.network may name a class for each run
    repeats_add: bool = False  # whether --costs=[5] --costs=[10] gives both. Otherwise the later list wins.

    @property
    def declared(self) -> dict[str, Option]:
        """Every key that it accepts. That is all of a config's, so that all commands can share one file."""
        return OPTIONS | self.own.declared()


COMMANDS = {
    "fit": Command(),
    "validate": Command(),
    "test": Command(),
    "export": Command(),
    "import": Command(subject="WEIGHTS.pth"),
    "prepare": Command(PrepareOptions),
    "predict": Command(PredictOptions, loads_several_runs=True),
    "doctor": Command(DoctorOptions),
    "report": Command(ReportOptions, subject="RUN", loads_several_runs=True, repeats_add=True),
    "walk-forward": Command(WalkForwardOptions),
    "sweep": Command(SweepOptions),
}
