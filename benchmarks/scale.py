"""Time and memory as synthetic files grow, up to the size of all CRSP."""

from pathlib import Path
from statistics import mean
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from benchmarks.bench import Bench
from benchmarks.runs import first_conversion, forget
from stocklstm.data.synthetic.market import Market


def scale(bench: Bench) -> dict[str, Any]:
    results = {}
    for layout in ("features", "ciz"):
        small, large = (_file(bench, layout, stocks) for stocks in (700, 7000))
        before, big, after = (_convert_and_train(bench, path) for path in (small, large, small))
        results[layout] = {"small": {key: mean([before[key], after[key]]) for key in before}, "large": big}
        large.unlink()
    return results


def all_crsp(bench: Bench) -> dict[str, Any]:
    """300 steps and a validation, not a whole epoch. It needs about 50 GB of disk."""
    path = bench.synthetic("all_crsp.csv", Market(32_000, 26_000, lifetime=3440), "ciz")
    result = _convert_and_train(bench, path, "--trainer.max_steps=300")
    path.unlink()
    return result


def _convert_and_train(bench: Bench, path: Path, *options: str) -> dict[str, float]:
    converted = first_conversion(bench, path)
    trained = bench.call("run", *bench.options("v100", "--trainer.max_epochs=1", *options, path=path))
    forget(bench, path)
    return {
        "rows": converted["rows"],
        "stocks": converted["stocks"],
        "convert_seconds": converted["seconds"],
        "convert_gb": converted["peak_gb"],
        "train_seconds": trained["wall_seconds"]["total"],
        "train_own_gb": trained["own_gb"],
        "train_peak_gb": trained["peak_gb"],
        "input_share": trained["step_share"]["input"],
    }


def _file(bench: Bench, layout: str, stocks: int) -> Path:
    """The CIZ export is sorted by date, the harder order for a conversion that works by stock."""
    by_date = bench.work / f"{layout}_{stocks}_by_date.csv"
    if by_date.exists():
        return by_date
    path = bench.synthetic(f"{layout}_{stocks}.csv", Market(stocks, 6000, lifetime=3575), layout)
    if layout == "features":
        return path
    numbers = dict.fromkeys(("DisSeqNbr", "DelRet"), pa.float64())
    table = pyarrow.csv.read_csv(
        path, convert_options=pyarrow.csv.ConvertOptions(column_types=numbers, auto_dict_encode=True)
    )
    table = table.unify_dictionaries().combine_chunks()
    order = pc.sort_indices(table["DlyCalDt"])
    with pyarrow.csv.CSVWriter(
        by_date, table.schema, write_options=pyarrow.csv.WriteOptions(quoting_style="none")
    ) as writer:
        for start in range(0, len(order), 1 << 20):
            writer.write_table(table.take(order[start : start + (1 << 20)]))
    path.unlink()
    return by_date
