"""The options that belong to one command, and each command's --help."""

import os
from dataclasses import dataclass, replace
from typing import Any, Literal

from stocklstm import console
from stocklstm.config.files import as_argument
from stocklstm.config.options import EVERY_COMMAND, IGNORED, SCORING, SECTIONS, UNSAVED
from stocklstm.config.policies import Options, option
from stocklstm.errors import UserError

_OWN = replace(UNSAVED, commands=EVERY_COMMAND, searchable=False)


# fmt: off
@dataclass(frozen=True)
class PrepareOptions(Options):
    """`prepare`"""

    json: bool = option(False, "Print the facts as JSON, and nothing else, on standard output.", _OWN)


@dataclass(frozen=True)
class PredictOptions(Options):
    """`predict`: repeat --ckpt_path to average several checkpoints"""

    output: str = option("predictions.parquet", "A .parquet or .csv file.", _OWN)
    start: str | int | None = option(None, "The first date to score.", _OWN)
    end: str | int | None = option(None, "The last date to score.", _OWN)


@dataclass(frozen=True)
class DoctorOptions(Options):
    """`doctor`"""

    output: str | None = option(
        None, "The folder for doctor.json, doctor.png and fast.yaml. Default: doctor/NAME beside the runs.", _OWN)
    seconds: float = option(30.0, "About how long to measure, warm-up aside.", _OWN, least=0.1)


@dataclass(frozen=True, kw_only=True)
class JobOptions(Options):
    jobs: int = option(1, "Runs at a time. They share out this machine's GPUs, or its cores.", _OWN, least=1)
    slurm: dict[str, Any] | None = option(
        None, "Send each run out as a Slurm job with these sbatch options, such as {partition: gpu, minutes: 120}.",
        _OWN)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in (self.slurm or {}).items():
            if name in ("time", "t"):  # YAML would read 4:00:00 as the number 14,400
                raise UserError("--slurm: give the time limit as minutes, such as {minutes: 240}.")
            if not isinstance(name, str) or not isinstance(value, str | int | float) or "\n" in f"{name}{value}":
                raise UserError(f"--slurm: {name} is {value!r}. Give sbatch's long options, each with one plain value.")
            if name == "minutes" and not (isinstance(value, int) and value >= 2):
                raise UserError(f"--slurm: minutes is {value!r}. Give a whole number of at least 2.")
        most = max(4, 2 * (os.cpu_count() or 1))
        if self.slurm is None and self.jobs > most:
            fix = "Lower it, or add --slurm."
            raise UserError(f"--jobs is {self.jobs}, and the limit on this machine is {most}. {fix}")


@dataclass(frozen=True, kw_only=True)
class PortfolioOptions(Options):
    groups: int | None = option(
        None, "Groups that stocks are sorted into. Default: 10, or fewer for few stocks.", _OWN, least=2, most=100)
    top: int | None = option(None, "Hold this many stocks long and as many short, in place of groups.", _OWN, least=1)
    costs: list[float] = option(
        [], "Costs of each purchase and sale, in basis points. Default: 0, 5, 10 and 20.", _OWN, least=0, most=10_000)
    factors: list[str] = option([], "Kenneth French's factor files, as downloaded, for alphas.", _OWN)


@dataclass(frozen=True, kw_only=True)
class ReportOptions(PortfolioOptions):
    """`report`"""

    start: str | int | None = option(None, "The first date to judge.", _OWN)
    end: str | int | None = option(None, "The last date to judge.", _OWN)
    against: list[str] = option([], "Other runs, walk-forward folders or files of id, date and score.", _OWN)
    importance: bool = option(False, "Permute each feature within dates, and measure the rise in loss.", _OWN)
    output: str | None = option(None, "The folder for the report. Default: the run's own.", _OWN)


@dataclass(frozen=True)
class WalkForwardOptions(JobOptions, PortfolioOptions):
    """`walk-forward`: the first fold tests from data.test_start, by default 60% into the dates"""

    folds: int = option(4, "Test periods of equal length, each with a model of its own.", _OWN, least=1)
    window: Literal["expanding", "rolling"] = option(
        "expanding", "Train on all earlier days, or (`rolling`) on as many as the first fold has.", _OWN)
    seeds: list[int] = option([], "Train each fold once for each. Default: seed_everything alone.", _OWN)
    train_days: int | None = option(
        None, "Periods before the first test, and with `rolling` before each. They include validation.", _OWN, least=3)
    val_days: int | None = option(
        None, "Periods of validation before each test. Default: a sixth of those before the first.", _OWN, least=1)
    test_days: int | None = option(None, "Periods in each test, in place of `folds`.", _OWN, least=1)


@dataclass(frozen=True)
class SweepOptions(JobOptions):
    """`sweep`"""

    search: dict[str, Any] = option(
        {}, "For each config key, a list of values, or for Optuna a range {low, high, log}.", _OWN)
    method: Literal["grid", "optuna"] = option("grid", "Try every combination, or let `optuna` choose.", _OWN)
    trials: int | None = option(None, "How many to run. Default: the whole grid, or 20 with Optuna.", _OWN, least=1)
    prune: bool = option(
        True, "Stop a trial whose loss is worse than the median of the finished ones at the same point.", _OWN)
# fmt: on


COMMAND_OPTIONS: dict[str, type[Options]] = {
    "prepare": PrepareOptions,
    "predict": PredictOptions,
    "doctor": DoctorOptions,
    "report": ReportOptions,
    "walk-forward": WalkForwardOptions,
    "sweep": SweepOptions,
}


def help_text(command: str) -> str:
    """A command accepts every key of a config, so that all can share a file. Its help lists only the keys it uses."""
    weights = " WEIGHTS.pth" if command == "import" else ""
    lines = [f"usage: stocklstm {command}{weights} [--config FILE]... [--KEY VALUE]... [--print_config]"]
    lines.append("Later configs and options override earlier ones, and all of them override a checkpoint's.")
    for section in filter(None, (COMMAND_OPTIONS.get(command), *SECTIONS)):
        used = {key: each for key, each in section.declared().items() if command in each.policy.commands}
        lines += [f"\n{section.__doc__}"] if used else []
        for key, each in used.items():
            is_inherited = command in SCORING and each.policy.scoring is not IGNORED
            default = (
                "" if each.default in (None, (), [], {}) or is_inherited else f" Default: {as_argument(each.default)}."
            )
            lines.append(console.labelled(f"  --{key} ", each.meaning + default, indent=32))
    return "\n".join(lines).replace("`", "")
