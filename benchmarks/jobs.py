"""Whole commands on a price file, from the process's start to the last file written, with no cached table."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks.bench import BEFORE, NOW, Bench, Finished
from benchmarks.tables import measures, one_below_another, table
from benchmarks.turns import order_in_round, ratio
from stocklstm import Run
from stocklstm.data.synthetic.market import Market

ROUNDS = 3
SCORING_ROUNDS = 2
OTHER_REPORT = ["--top=2", "--costs=[5,25]"]
LONG_WINDOWS = [
    "--data.look_back=240",
    "--data.features=[ret_1]",
    "--data.horizon=1",
    "--model.num_layers=1",
    "--model.hidden_size=25",
]

# One round of a job: it gets a stocklstm's folder and an empty one to work in, and returns each command by its name.
Round = Callable[[Bench, Path, Path], dict[str, Finished]]


@dataclass(frozen=True)
class Cost:
    """What one command took in each round."""

    seconds: list[float]
    peak_gb: list[float]

    def cells(self) -> tuple[str, str]:
        return f"{median(self.seconds):.1f}", f"{median(self.peak_gb):.2f}"


@dataclass(frozen=True)
class Costs:
    now: dict[str, Cost]  # by command
    before: dict[str, Cost] | None  # the same for the commit of --before

    def markdown(self) -> str:
        header = ("command", "seconds", "peak memory, GB")
        if self.before is None:
            return table(header, [(command, *cost.cells()) for command, cost in self.now.items()])
        rows = []
        for command, now in self.now.items():
            before = self.before[command]
            times_sooner = ratio(before.seconds, now.seconds).median
            rows.append((command, *now.cells(), *before.cells(), f"{times_sooner:.2f}"))
        return table((*header, "seconds before", "GB before", "times sooner"), rows)


@dataclass(frozen=True)
class Job:
    costs: Costs
    best_val_loss: dict[str, float]  # by source
    scoring_seconds: dict[str, list[float]]  # for exact and for shared scoring, in each round
    val_loss_by_scoring: dict[str, float]

    def markdown(self) -> str:
        fit_loss = f"{self.best_val_loss[NOW]:.4f}"
        if BEFORE in self.best_val_loss:
            fit_loss += f"; before, {self.best_val_loss[BEFORE]:.4f}"
        exact = self.scoring_seconds["exact"]
        shared = self.scoring_seconds["shared"]
        times_sooner = ratio(exact, shared).median
        scoring = f"{times_sooner:.1f} times sooner: {median(shared):.1f} s against {median(exact):.1f} s"
        losses = "{shared:.4f} shared, {exact:.4f} exact".format(**self.val_loss_by_scoring)
        results = {
            "the validation loss of that `fit`": fit_loss,
            "`predict` on the test period, shared against exact scoring": scoring,
            "one checkpoint's validation loss": losses,
        }
        return one_below_another(self.costs.markdown(), measures(results))


def job(bench: Bench) -> Job:
    """`prepare`, `fit` and `report`, and then shared against exact scoring with the model that they trained."""
    costs = _interleaved(bench, "job", _prepare_fit_and_report)
    runs = {name: Run(bench.work / "job" / name / "run") for name in bench.sources}
    checkpoint = f"--ckpt_path={runs[NOW].folder}"
    return Job(
        costs,
        best_val_loss={name: run.summary["best"]["val_loss"] for name, run in runs.items()},
        scoring_seconds=bench.run("benchmarks.scoring_worker", runs[NOW].folder, SCORING_ROUNDS).result,
        val_loss_by_scoring={
            scoring: bench.worker("validate", checkpoint, f"--data.scoring={scoring}").result["val_loss"]
            for scoring in ("exact", "shared")
        },
    )


def walk_forward(bench: Bench) -> Costs:
    return _interleaved(bench, "walk_forward", _four_folds)


def _prepare_fit_and_report(bench: Bench, source: Path, folder: Path) -> dict[str, Finished]:
    options = [*_options(bench, folder, bench.common_config("rank")), *bench.split]
    prepare = bench.run("stocklstm", "prepare", *options, source=source)
    shutil.rmtree(folder)  # so that `fit` converts the file too
    fit = bench.run("stocklstm", "fit", *options, source=source)
    report = bench.run("stocklstm", "report", folder / "run", source=source)
    again = bench.run("stocklstm", "report", folder / "run", source=source)
    with_options = bench.run("stocklstm", "report", folder / "run", *OTHER_REPORT, source=source)
    finished = {
        "`prepare`": prepare,
        "`fit` with `rank.yaml`": fit,
        "`report`": report,
        "`fit`, then `report`": _one_after_another(fit, report),
        "a second `report`": again,
        "a second `report`, with `--top` and `--costs`": with_options,
    }
    if not bench.before:
        return finished
    if source == bench.sources[NOW]:  # so far, it has run the earlier commit's config
        fit = bench.run("stocklstm", "fit", *_options(bench, folder / "own", "rank"), *bench.split)
        report = bench.run("stocklstm", "report", folder / "own/run")
    return finished | {
        "`fit` with each commit's own `rank.yaml`": fit,
        "that `fit`, then `report`": _one_after_another(fit, report),
    }


def _one_after_another(first: Finished, second: Finished) -> Finished:
    return Finished(
        seconds=first.seconds + second.seconds,
        peak_gb=max(first.peak_gb, second.peak_gb),
        own_gb=max(first.own_gb, second.own_gb),
        output=first.output + second.output,
    )


def _four_folds(bench: Bench, source: Path, folder: Path) -> dict[str, Finished]:
    options = _options(bench, folder, bench.common_config("cpu"))
    study = bench.run("stocklstm", "walk-forward", *options, *LONG_WINDOWS, source=source)
    return {"`walk-forward`: four folds, `look_back` 240": study}


def _options(bench: Bench, folder: Path, config: str) -> list[str]:
    """All that the command writes goes into `folder`, its cache too."""
    places = [f"--data.cache_dir={folder / 'cache'}", f"--trainer.default_root_dir={folder}", "--name=run"]
    return bench.options(config, *places, path=bench.prices)


def _interleaved(bench: Bench, section: str, one_round: Round) -> Costs:
    for source in bench.sources.values():
        _compile(bench, source)
    rounds: dict[str, list[dict[str, Finished]]] = {name: [] for name in bench.sources}
    for number in range(ROUNDS):
        for name in order_in_round(bench.sources, number):
            folder = bench.work / section / name
            shutil.rmtree(folder, ignore_errors=True)
            rounds[name].append(one_round(bench, bench.sources[name], folder))
    costs = {name: _by_command(finished) for name, finished in rounds.items()}
    return Costs(costs[NOW], costs.get(BEFORE))


def _compile(bench: Bench, source: Path) -> None:
    """That happens once on a machine, so it is no part of a job's time."""
    folder = bench.work / "warm_up"
    shutil.rmtree(folder, ignore_errors=True)
    prices = bench.synthetic("small_prices.csv", Market(stocks=30, days=800), "ciz")
    options = [*_options(bench, folder, bench.common_config("rank")), f"--data.path={prices}"]
    bench.run("stocklstm", "fit", *options, source=source)
    bench.run("stocklstm", "report", folder / "run", source=source)


def _by_command(rounds: list[dict[str, Finished]]) -> dict[str, Cost]:
    return {
        command: Cost([each[command].seconds for each in rounds], [each[command].peak_gb for each in rounds])
        for command in rounds[0]
    }
