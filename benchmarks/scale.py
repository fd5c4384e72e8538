"""Time and memory as synthetic files grow, up to the size of all CRSP."""

from dataclasses import astuple, dataclass
from pathlib import Path
from statistics import mean

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from benchmarks.bench import Bench
from benchmarks.runs import first_conversion, remove_cached_tables
from benchmarks.tables import measures, one_below_another, table
from stocklstm.data.synthetic.market import Market

SMALL = Market(stocks=700, days=6000, lifetime=3575)
LARGE = Market(stocks=7000, days=6000, lifetime=3575)
ALL_CRSP = Market(stocks=32_000, days=26_000, lifetime=3440)
_ROWS_PER_WRITE = 2**20


@dataclass(frozen=True)
class FileCost:
    """What it takes to convert one file and train on it."""

    rows: float
    stocks: float
    convert_seconds: float
    convert_gb: float
    train_seconds: float
    train_own_gb: float  # without the mapped panel
    train_peak_gb: float
    input_share: float

    def cells(self) -> dict[str, str]:
        return {
            "rows": f"{self.rows:,.0f}",
            "stocks": f"{self.stocks:,.0f}",
            "conversion, s": f"{self.convert_seconds:.0f}",
            "its peak, GB": f"{self.convert_gb:.2f}",
            "one epoch, s": f"{self.train_seconds:.0f}",
            "GB beside the panel": f"{self.train_own_gb:.2f}",
            "GB with it": f"{self.train_peak_gb:.2f}",
            "input wait": f"{self.input_share:.1%}",
        }


@dataclass(frozen=True)
class Scale:
    small: dict[str, FileCost]  # by layout
    large: dict[str, FileCost]

    def markdown(self) -> str:
        rows = []
        growth = {}
        for layout, small in self.small.items():
            large = self.large[layout]
            rows.append((f"{layout}, small", *small.cells().values()))
            rows.append((f"{layout}, large", *large.cells().values()))
            growth[f"{layout}: {large.rows / small.rows:.1f} times the rows"] = (
                f"{large.convert_seconds / small.convert_seconds:.1f} times the conversion, "
                f"{large.train_seconds / small.train_seconds:.1f} times the epoch"
            )
        header = ("synthetic file", *self.small["features"].cells())
        return one_below_another(table(header, rows), measures(growth))


@dataclass(frozen=True)
class AllCrsp:
    cost: FileCost

    def markdown(self) -> str:
        cost = self.cost
        size = f"all CRSP: {cost.rows:,} synthetic CIZ rows, {cost.stocks:,} stocks"
        training = f"training {cost.train_own_gb:.2f} GB, {cost.train_peak_gb:.2f} GB with the panel"
        return measures({size: f"conversion {cost.convert_gb:.2f} GB; {training}"})


def scale(bench: Bench) -> Scale:
    """Each large file runs once, between two runs of the small one."""
    small = {}
    large = {}
    for layout, make_file in {"features": _feature_file, "ciz": _ciz_file_by_date}.items():
        small_file = make_file(bench, SMALL)
        large_file = make_file(bench, LARGE)
        first = _convert_and_train(bench, small_file)
        large[layout] = _convert_and_train(bench, large_file)
        second = _convert_and_train(bench, small_file)
        small[layout] = _mean_of(first, second)
        large_file.unlink()
    return Scale(small, large)


def all_crsp(bench: Bench) -> AllCrsp:
    """300 steps and a validation, not a whole epoch. It needs about 50 GB of disk."""
    path = bench.synthetic("all_crsp.csv", ALL_CRSP, "ciz")
    cost = _convert_and_train(bench, path, "--trainer.max_steps=300")
    path.unlink()
    return AllCrsp(cost)


def _convert_and_train(bench: Bench, path: Path, *options: str) -> FileCost:
    converted = first_conversion(bench, path)
    trained = bench.worker("run", *bench.options("v100", "--trainer.max_epochs=1", *options, path=path))
    remove_cached_tables(bench, path)
    return FileCost(
        rows=converted.result["rows"],
        stocks=converted.result["stocks"],
        convert_seconds=converted.result["seconds"],
        convert_gb=converted.peak_gb,
        train_seconds=trained.result["wall_seconds"]["total"],
        train_own_gb=trained.own_gb,
        train_peak_gb=trained.peak_gb,
        input_share=trained.result["step_share"]["input"],
    )


def _mean_of(first: FileCost, second: FileCost) -> FileCost:
    pairs = zip(astuple(first), astuple(second), strict=True)
    return FileCost(*[mean(pair) for pair in pairs])


def _feature_file(bench: Bench, market: Market) -> Path:
    return bench.synthetic(f"features_{market.stocks}.csv", market, "features")


def _ciz_file_by_date(bench: Bench, market: Market) -> Path:
    """Sorted by date, which is the harder order for a conversion that works by stock."""
    by_date = bench.work / f"ciz_{market.stocks}_by_date.csv"
    if not by_date.exists():
        by_stock = bench.synthetic(f"ciz_{market.stocks}.csv", market, "ciz")
        _sort_by_date(by_stock, by_date)
        by_stock.unlink()
    return by_date


def _sort_by_date(source: Path, target: Path) -> None:
    mostly_blank = {"DisSeqNbr": pa.float64(), "DelRet": pa.float64()}  # so Arrow cannot infer their type
    reading = pyarrow.csv.ConvertOptions(column_types=mostly_blank, auto_dict_encode=True)
    rows = pyarrow.csv.read_csv(source, convert_options=reading).unify_dictionaries().combine_chunks()
    order = pc.sort_indices(rows["DlyCalDt"])
    unquoted = pyarrow.csv.WriteOptions(quoting_style="none")
    with pyarrow.csv.CSVWriter(target, rows.schema, write_options=unquoted) as writer:
        for start in range(0, len(order), _ROWS_PER_WRITE):
            writer.write_table(rows.take(order[start : start + _ROWS_PER_WRITE]))
