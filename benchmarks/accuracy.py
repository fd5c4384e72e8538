"""Time to accuracy: from a price file to a test rank IC, beside Qlib's LSTM and LightGBM. And both formula engines."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from benchmarks.bench import Bench
from benchmarks.tables import measures, one_below_another, table
from stocklstm.common.charts import COLOURS, new_figure, save_png
from stocklstm.common.storage import write_text
from stocklstm.config.config_files import config_text

OURS = "stocklstm, rank.yaml"
PEERS = {"lightgbm": "Qlib, LightGBM", "lstm": "Qlib, LSTM"}
MOST_TRAINING_SECONDS = 600  # of the LSTM's job, which would go on for hours
MOST_GB = 18


@dataclass(frozen=True)
class Curve:
    seconds: list[float]
    rank_ics: list[float]
    peak_gb: float


@dataclass(frozen=True)
class Accuracy:
    curves: dict[str, Curve]
    formulas: int
    our_formula_seconds: float
    qlibs_formula_seconds: float

    def markdown(self) -> str:
        rows = [
            (name, f"{seconds:.0f}", f"{rank_ic:.4f}", f"{curve.peak_gb:.1f}")
            for name, curve in self.curves.items()
            for seconds, rank_ic in zip(curve.seconds, curve.rank_ics, strict=True)
        ]
        engines = {
            f"`prepare` with Alpha158's {self.formulas} formulas": f"{self.our_formula_seconds:.0f} s",
            "Qlib's engine on them": f"{self.qlibs_formula_seconds:.0f} s",
        }
        return one_below_another(table(("", "seconds", "rank IC", "peak memory, GB"), rows), measures(engines))

    def save_chart(self, device: str, path: Path) -> None:
        with new_figure(8.5, 3.9) as figure:
            axes = figure.subplots()
            for colour, (name, curve) in zip(COLOURS, self.curves.items(), strict=False):
                minutes = [seconds / 60 for seconds in curve.seconds]
                axes.plot(minutes, curve.rank_ics, "o-", color=colour, ms=8, label=f"{name}: {curve.peak_gb:.1f} GB")
            axes.set(xlabel="minutes since the start", ylabel="test rank IC", title=f"From the price file, on {device}")
            axes.margins(y=0.15)
            axes.set_xlim(left=0)
            axes.set_ylim(bottom=min(0, *(min(curve.rank_ics) for curve in self.curves.values())))
            axes.legend(title="with peak memory", loc="upper right")
            save_png(figure, path)


def accuracy(bench: Bench) -> Accuracy:
    if not (bench.peers and bench.dates and bench.given_prices):
        raise SystemExit("`accuracy` needs --peers, --dates and --prices, with the columns of peers/qlib_job.py.")
    folder = bench.work / "accuracy"
    shutil.rmtree(folder, ignore_errors=True)
    places = [f"--data.cache_dir={folder / 'cache'}", f"--trainer.default_root_dir={folder}", "--name=run"]
    fit = bench.run("stocklstm", "fit", *bench.options("rank", *places, *bench.split, path=bench.prices))
    output = folder / "scores.parquet"
    period = f"--start={bench.dates[1]}"
    predict = bench.run("stocklstm", "predict", f"--ckpt_path={folder / 'run'}", period, f"--output={output}")
    ours = pd.read_parquet(output).dropna(subset="forward_return")
    curves = {OURS: Curve([fit.seconds + predict.seconds], [_rank_ic(ours)], max(fit.peak_gb, predict.peak_gb))}

    for model, name in PEERS.items():
        shutil.rmtree(bench.work / f"qlib_{model}", ignore_errors=True)
        arguments = (model, bench.prices, *bench.dates, MOST_TRAINING_SECONDS)
        job = bench.run("benchmarks.peers.qlib_job", *arguments, python=bench.peers, most_gb=MOST_GB)
        seconds = job.result["scores"]
        rank_ics = [_rank_ic(_on_our_samples(pd.read_parquet(path), ours)) for path in seconds]
        curves[name] = Curve(list(seconds.values()), rank_ics, job.peak_gb)
        print(f"  {curves}", flush=True)

    formulas = job.result["formulas"]
    return Accuracy(curves, len(formulas), _seconds_to_prepare(bench, formulas, folder), job.result["engine_seconds"])


def _on_our_samples(scores: pd.DataFrame, ours: pd.DataFrame) -> pd.DataFrame:
    truth = ours[["id", "date", "forward_return"]].astype({"date": scores["date"].dtype})
    both = truth.merge(scores, on=["id", "date"])
    if len(both) < 0.999 * len(truth):
        raise SystemExit(f"Qlib scored only {len(both):,} of our {len(truth):,} samples.")
    return both


def _rank_ic(samples: pd.DataFrame) -> float:
    ranks = samples.groupby("date")[["score", "forward_return"]].rank()
    return float(ranks.groupby(samples["date"]).apply(lambda day: day["score"].corr(day["forward_return"])).mean())


def _seconds_to_prepare(bench: Bench, formulas: dict[str, str], folder: Path) -> float:
    """The file has no VWAP, which leaves one of Qlib's features blank. We compute it from a stand-in."""
    ours = {f"q_{name}": formula.replace("$vwap", "($high + $low) / 2") for name, formula in formulas.items()}
    write_text(folder / "alpha158.yaml", config_text({"data.formulas": ours}, "Qlib's Alpha158"))
    options = bench.options(str(folder / "alpha158.yaml"), f"--data.cache_dir={folder / 'formulas'}", path=bench.prices)
    return bench.run("stocklstm", "prepare", *options).seconds
