"""Turn the doctor's measurements into a short ranked answer."""

from dataclasses import dataclass
from typing import Any

from stocklstm.doctor.experiments import FEWEST_UPDATES, enough_batch

WORTH_CHANGING = 4 / 3  # another batch size changes learning, so it is advised only from this speed-up


@dataclass(frozen=True)
class Finding:
    topic: str
    speedup: float  # from acting on it; 1 when there is nothing to gain, or it cannot be measured
    text: str


def findings(result: dict[str, Any]) -> list[Finding]:
    """Sorted by speed-up. A GPU that torch cannot use comes first, though no experiment can measure that gain."""
    problems = {check["name"]: check["problem"] for check in result["checks"] if check["problem"]}
    faults = {name: Finding("setup", 1.0, " ".join(problem.split())) for name, problem in problems.items()}
    gpu = [faults.pop("card")] if "card" in faults else []
    rest = [*faults.values(), _input(result), *_windows(result), _batch(result), _settings(result), _limit(result)]
    return gpu + sorted(rest, key=lambda finding: -finding.speedup)


def _input(result: dict[str, Any]) -> Finding:
    row = next(row for row in result["experiments"] if row["varies"] == "preallocated")
    alone = f"The loader alone serves {result['loader_samples_per_second']:,.0f} samples/s."
    if row["ratio"] > 1.15 and not row["tie"]:
        fix = "Put --data.cache_dir on a fast disk, and leave memory free for the panel."
        text = f"The input is a limit: preallocated batches run {row['ratio']:.2f}x as fast. {alone} {fix}"
        return Finding("input", row["ratio"], text)
    same = "tie with the real ones" if row["tie"] else f"run {row['ratio']:.2f}x as fast"
    return Finding("input", 1.0, f"The input is not the limit: preallocated batches {same}. {alone}")


def _batch(result: dict[str, Any]) -> Finding:
    """Compare batch sizes by their ratios within each round, since raw rates drift with the machine's load."""
    rows = {row["batch_size"]: row for row in result["experiments"] if row["varies"] in ("batch_size", "config")}
    now, knee = rows[result["settings"]["batch_size"]], rows[result["enough_batch_size"]]
    fewest = min(FEWEST_UPDATES, now["updates_per_epoch"])
    ratios = {size: row["ratio"] for size, row in rows.items() if row["updates_per_epoch"] >= fewest}
    advised = rows[enough_batch(ratios)]
    beyond = f"Bigger stops helping at {knee['batch_size']:,} labels"
    if advised["ratio"] >= WORTH_CHANGING and not advised["tie"]:
        return Finding(
            "overhead",
            advised["ratio"],
            f"A batch of {now['batch_size']:,} wastes the device: --data.batch_size={advised['batch_size']} runs "
            f"{advised['ratio']:.1f}x as fast, with {advised['updates_per_epoch']:,} updates an epoch in place of "
            f"{now['updates_per_epoch']:,}. {beyond}. That changes learning, so it is advice: "
            "check the validation loss.",
        )
    beyond += f", with {knee['updates_per_epoch']:,} updates an epoch"
    if knee["ratio"] >= WORTH_CHANGING and not knee["tie"]:
        return Finding("batch", 1.0, f"{beyond}: {knee['ratio']:.1f}x as fast, and too few to learn from.")
    return Finding("batch", 1.0, f"The batch of {now['batch_size']:,} keeps the device busy. {beyond}.")


def _windows(result: dict[str, Any]) -> list[Finding]:
    return [
        Finding(
            "windows",
            row["ratio"],
            f"These are exact windows. Shared ones, --data.labels_per_sequence={row['value']} with "
            f"--data.batch_size={row['batch_size']}, train {row['ratio']:.1f}x as fast, and --data.scoring=shared "
            "scores them that way too. That changes the objective, so it is advice: check the validation loss.",
        )
        for row in result["experiments"]
        if row["varies"] == "labels_per_sequence" and not row["out_of_memory"]
    ]


def _settings(result: dict[str, Any]) -> Finding:
    if not result["faster_settings"]:
        text = "No other device, precision, kernel, layout, micro-batch or thread count is faster beyond the noise."
        return Finding("settings", 1.0, text)
    changes = " ".join(f"--{key}={value}" for key, value in result["faster_settings"].items())
    text = f"{changes} ran {result['speedup']:.2f}x as fast, and changes only speed."
    return Finding("settings", result["speedup"], text)


def _limit(result: dict[str, Any]) -> Finding:
    achieved, limit = result["flops_per_second"], result["matmul_flops_per_second"]
    rates = f"Training does {achieved / 1e9:,.0f} GFLOP/s, {achieved / limit:.0%} of a large matrix product here"
    return Finding("compute", 1.0, f"{rates} ({limit / 1e9:,.0f} GFLOP/s).")
