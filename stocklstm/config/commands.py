"""The commands that take a config, the options that belong to one of them, and each command's --help."""

import os
from dataclasses import dataclass
from typing import Any, Literal

from stocklstm.common import console
from stocklstm.common.errors import UserError
from stocklstm.config.declaration import ONE_COMMAND, SCORING, Option, Options, Rule, option
from stocklstm.config.options import OPTIONS, SECTIONS
from stocklstm.config.value_types import as_argument


@dataclass(frozen=True)
class PrepareOptions(Options):
    """`prepare`"""

    json: bool = option(False, "Print the facts as JSON, and nothing else, on standard output.", ONE_COMMAND)


@dataclass(frozen=True)
class FeaturesOptions(Options):
    """`features`"""

    trials: int | None = option(
        None,
        "How many features you have tried in all, which each p-value allows for. Default: those of this table.",
        ONE_COMMAND,
        least=1,
        most=10**9,
    )
    output: str | None = option(None, "A .csv file to write every feature's figures to.", ONE_COMMAND)
    json: bool = option(False, "Print every figure as JSON, and nothing else, on standard output.", ONE_COMMAND)


@dataclass(frozen=True, kw_only=True)
class PositionOptions(Options):
    """The options that say how scores become positions."""

    groups: int | None = option(
        None,
        "How many groups the stocks are sorted into by score. Default: 10, or fewer for few stocks.",
        ONE_COMMAND,
        least=2,
        most=100,
    )
    top: int | None = option(
        None, "Hold this many stocks long and as many short, in place of groups.", ONE_COMMAND, least=1
    )
    weighting: Literal["equal", "value", "score", "optimal"] | None = option(
        None,
        "How the main strategy weights its stocks: `equal`, by market `value`, by `score`, or `optimal` for its risk "
        "and costs. Default: the run's model.weighting.",
        ONE_COMMAND,
    )
    hold: int | None = option(
        None,
        "How many periods a portfolio is held for. Default: the label's horizon.",
        ONE_COMMAND,
        least=1,
        most=10_000,
    )
    buffer: float = option(
        0.0,
        "Trade less, by keeping a stock until its rank is this share of all stocks outside its group. With ten "
        "groups and 0.1, a stock is bought in the top tenth and sold when it leaves the top fifth.",
        ONE_COMMAND,
        least=0,
        most=0.5,
    )
    sectors: str | dict[str, Any] | None = option(
        None,
        "A file with each stock's id and sector, and a date if sectors change. Default: the data's SICCD.",
        ONE_COMMAND,
        names_files=True,
    )
    neutral: bool = option(
        False, "Rank stocks within their sectors. The optimiser also holds each sector level.", ONE_COMMAND
    )
    long_only: bool = option(False, "Hold no short position, and be judged against --benchmark.", ONE_COMMAND)
    benchmark: str | dict[str, Any] | None = option(
        None,
        "The index to beat: all stocks with `equal` or `value` weights, or a file of its levels, returns or weights. "
        "It implies --long_only. Default with that: `equal`.",
        ONE_COMMAND,
        names_files=True,
    )
    max_weight: float | None = option(
        None, "The largest position, as a share of all the money.", ONE_COMMAND, least=1e-6, most=1
    )
    costs: list[float] = option(
        [],
        "Costs of each purchase and sale, in basis points. The optimiser plans for the highest. Default: 0, 5, 10 and "
        "20, and it plans for 10.",
        ONE_COMMAND,
        least=0,
        most=10_000,
    )
    capital: float | None = option(
        None,
        "The fund's money, in the currency of the prices. It adds market impact and a limit on each order's size.",
        ONE_COMMAND,
        least=1,
        most=1e18,
    )
    borrow_bps: float = option(
        0.0,
        "What borrowing a stock for a short position costs a year, in basis points.",
        ONE_COMMAND,
        least=0,
        most=1e5,
    )

    @property
    def is_long_only(self) -> bool:
        return bool(self.long_only or self.benchmark)

    @property
    def benchmark_file(self) -> str | dict[str, Any] | None:
        return None if str(self.benchmark).lower() in ("equal", "value") else self.benchmark

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weighting in ("score", "optimal") and (self.buffer or self.top):
            raise UserError(
                f"--weighting={self.weighting} sorts nothing, so --top and --buffer do not apply. Remove them."
            )
        if self.weighting == "optimal" and self.hold:
            raise UserError(
                "--weighting=optimal keeps a stock for as long as it pays, so --hold does not apply. Remove it."
            )
        if self.is_long_only and self.borrow_bps:
            raise UserError("A long-only fund borrows no stock, so --borrow_bps does not apply. Remove it.")


@dataclass(frozen=True)
class PredictOptions(PositionOptions):
    """`predict`"""

    ckpt_path: list[str] | None = option(
        None,
        "The model to predict with: a checkpoint, a run folder, `last`, `best` or a walk-forward folder. The "
        "predictions of several are averaged.",
        ONE_COMMAND,
        names_files=True,
    )
    output: str = option("predictions.parquet", "The .parquet or .csv file to write.", ONE_COMMAND)
    start: str | None = option(None, "The first date to score, or `last` for only the data's last date.", ONE_COMMAND)
    end: str | None = option(None, "The last date to score.", ONE_COMMAND)
    positions: bool = option(False, "Add each stock's `weight` in the strategy that the report tests.", ONE_COMMAND)
    current: str | dict[str, Any] | None = option(
        None,
        "Your present holdings: a broker's export, or ids and weights. It adds the columns `weight` and `trade`.",
        ONE_COMMAND,
        names_files=True,
    )
    lot: int = option(1, "With --capital, round each order to a multiple of this many shares.", ONE_COMMAND, least=1)


@dataclass(frozen=True)
class DoctorOptions(Options):
    """`doctor`"""

    output: str | None = option(
        None, "The folder for doctor.json, doctor.png and fast.yaml. Default: doctor/NAME beside the runs.", ONE_COMMAND
    )
    seconds: float = option(
        30.0,
        "How long to measure, once the data and the kernel are ready. Experiments that do not fit are left out.",
        ONE_COMMAND,
        least=0.1,
    )


@dataclass(frozen=True, kw_only=True)
class JobOptions(Options):
    """The options that say where a study's runs are trained."""

    jobs: int = option(
        1, "How many runs to train at a time. They share out this machine's GPUs, or its cores.", ONE_COMMAND, least=1
    )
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
    """The options that say how portfolios are formed and judged."""

    factors: list[str | dict[str, Any]] = option(
        [],
        "Files of factor returns to measure alphas against, such as Kenneth French's as downloaded.",
        ONE_COMMAND,
        names_files=True,
    )
    trials: int | None = option(
        None,
        "How many models you tried in all, for a deflated Sharpe ratio. Default: the trials of the run's sweep.",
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
        [],
        "Rivals to compare with: other runs, walk-forward folders, or files of id, date and score.",
        ONE_COMMAND,
        names_files=True,
    )
    importance: bool = option(
        False, "Measure each feature's importance, as the harm done by shuffling it within dates.", ONE_COMMAND
    )
    output: str | None = option(None, "The folder for the report. Default: the run's own.", ONE_COMMAND)


@dataclass(frozen=True)
class WalkForwardOptions(JobOptions, PortfolioOptions):
    """`walk-forward`: the first fold tests from data.test_start, by default 60% into the dates"""

    folds: int = option(
        4, "How many test periods of equal length to use. Each gets a model of its own.", ONE_COMMAND, least=1
    )
    window: Literal["expanding", "rolling"] = option(
        "expanding", "Train on all earlier days, or (`rolling`) on as many as the first fold has.", ONE_COMMAND
    )
    seeds: list[int] = option(
        [], "Train each fold once for each of these seeds. Default: seed_everything alone.", ONE_COMMAND
    )
    train_days: int | None = option(
        None,
        "How many periods of training and validation come before the first test, or with `rolling` before each.",
        ONE_COMMAND,
        least=3,
    )
    val_days: int | None = option(
        None,
        "How many periods of validation come before each test. Default: a sixth of those before the first test.",
        ONE_COMMAND,
        least=1,
    )
    test_days: int | None = option(
        None, "How many periods each test lasts. Give it in place of `folds`.", ONE_COMMAND, least=1
    )


@dataclass(frozen=True)
class SweepOptions(JobOptions):
    """`sweep`"""

    search: dict[str, Any] = option(
        {},
        "The config keys to search, each with a list of values, or for Optuna a range {low, high, log}.",
        ONE_COMMAND,
    )
    method: Literal["grid", "optuna"] = option(
        "grid", "Try every combination in a `grid`, or let `optuna` choose.", ONE_COMMAND
    )
    trials: int | None = option(
        None, "How many trials to run. Default: the whole grid, or 20 with Optuna.", ONE_COMMAND, least=1
    )
    prune: bool = option(
        True, "Stop a trial whose monitor is worse than the finished ones' median at the same point.", ONE_COMMAND
    )


@dataclass(frozen=True)
class Command:
    """What a command takes beside the keys of a config."""

    own: type[Options] = Options  # the options that belong to this command alone
    subject: str | None = None  # the name, in its usage line, of the one word that it takes without a flag
    loads_several_runs: bool = False  # if so, --model.network may name a class for each run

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
    "features": Command(FeaturesOptions),
    "predict": Command(PredictOptions, loads_several_runs=True),
    "doctor": Command(DoctorOptions),
    "report": Command(ReportOptions, subject="RUN", loads_several_runs=True),
    "walk-forward": Command(WalkForwardOptions),
    "sweep": Command(SweepOptions),
}


# A report takes most options from its run. These say where the data is now, which stocks are judged, and how
# the model is run here.
USED_BY_REPORT = (
    "threads",
    "data.path",
    "data.cache_dir",
    "data.min_price",
    "data.min_market_cap",
    "data.min_traded_value",
    "data.common_stocks",
    "data.universe",
    "data.scoring",
    "data.price_limits",
    "data.accept",
    "model.network",
    "model.kernel",
    "trainer.accelerator",
)
_ON_REPORT = (
    "RUN is a run folder, runs/NAME, a walk-forward folder, or a file of predictions.\n"
    "A file of predictions needs --data.path, and takes --config and the data. keys that say how to read it."
)


def help_text(command: str) -> str:
    """Return a command's help. It lists only the keys that the command uses, though all of a config's are accepted."""
    own = COMMANDS[command].own
    name = " ".join(filter(None, [command, COMMANDS[command].subject]))
    lines = [
        f"usage: stocklstm {name} [--config FILE]... [--KEY VALUE]... [--print_config]",
        "Later configs and options override earlier ones, and your own override a checkpoint's.",
        "Write a list as --KEY a b, or as --KEY=[a,b].",
    ]
    if command == "report":
        lines.append(_ON_REPORT)
    lines += _section_lines(command, own, own.declared())
    for section in SECTIONS:
        declared = {key: each for key, each in section.declared().items() if key not in own.declared()}
        used = {key: each for key, each in declared.items() if _is_used(command, key, each)}
        lines += _section_lines(command, section, used)
    return "\n".join(lines).replace("`", "")


def _is_used(command: str, key: str, declared: Option) -> bool:
    return key in USED_BY_REPORT if command == "report" else command in declared.policy.commands


def _section_lines(command: str, section: type[Options], options: dict[str, Option]) -> list[str]:
    if not options:
        return []
    lines = [f"\n{section.__doc__}"]
    for key, declared in options.items():
        lines.append(console.labelled(f"  --{key} ", declared.meaning + _default(command, declared), indent=32))
    return lines


def _default(command: str, declared: Option) -> str:
    is_from_checkpoint = command in (*SCORING, "report") and declared.policy.scoring is not Rule.IGNORED
    if is_from_checkpoint or declared.default in (None, (), [], {}):
        return ""
    return f" Default: {as_argument(declared.default)}."
