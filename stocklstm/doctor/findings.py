"""Turn the doctor's measurements into a short ranked answer."""

from dataclasses import dataclass
from typing import Any

WASTEFUL_BELOW = 0.75  # of the best batch size's speed


@dataclass(frozen=True)
class Finding:
    topic: str
    speedup: float  # that acting on it brings; 1 when there is nothing to gain, or it cannot be measured
    text: str


def findings(result: dict[str, Any]) -> list[Finding]:
    """Faults in the set-up first, then by what can be gained."""
    faults = [
        Finding("setup", 1.0, " ".join(check["problem"].split())) for check in result["checks"] if check["problem"]
    ]
    measured = [_input(result), _batch(result), _settings(result), _limit(result)]
    return faults + sorted(measured, key=lambda finding: -finding.speedup)


def _input(result: dict[str, Any]) -> Finding:
    row = next(row for row in result["experiments"] if row["varies"] == "preallocated")
    alone = f"The loader alone serves {result['loader_samples_per_second']:,.0f} samples/s."
    if row["ratio"] > 1.15 and not row["tie"]:
        fix = "Put --data.cache_dir on a fast disk, and leave memory free for the panel."
        return Finding(
            "input",
            row["ratio"],
            f"The input is a limit: preallocated batches run {row['ratio']:.2f}x as fast. {alone} {fix}",
        )
    same = "tie with the real ones" if row["tie"] else f"run {row['ratio']:.2f}x as fast"
    return Finding("input", 1.0, f"The input is not the limit: preallocated batches {same}. {alone}")


def _batch(result: dict[str, Any]) -> Finding:
    rows = {row["batch_size"]: row for row in result["experiments"] if row["varies"] in ("batch_size", "config")}
    now, enough = rows[result["settings"]["batch_size"]], rows[result["enough_batch_size"]]
    knee = (
        f"Bigger stops helping at {enough['batch_size']:,} labels, with {enough['updates_per_epoch']:,} updates "
        "an epoch"
    )
    if not enough["tie"] and now["samples_per_second"] < WASTEFUL_BELOW * enough["samples_per_second"]:
        return Finding(
            "overhead",
            enough["ratio"],
            f"A batch of {now['batch_size']:,} wastes the device: --data.batch_size={enough['batch_size']} runs "
            f"{enough['ratio']:.1f}x as fast. {knee} in place of {now['updates_per_epoch']:,}. That changes learning, "
            "so it is advice: check the validation loss.",
        )
    return Finding("batch", 1.0, f"The batch of {now['batch_size']:,} keeps the device busy. {knee}.")


def _settings(result: dict[str, Any]) -> Finding:
    if not result["faster_settings"]:
        return Finding(
            "settings",
            1.0,
            "No other device, precision, layout, micro-batch or thread count is faster beyond the noise.",
        )
    changes = " ".join(f"--{key}={value}" for key, value in result["faster_settings"].items())
    return Finding(
        "settings", result["speedup"], f"{changes} ran {result['speedup']:.2f}x as fast, and changes only speed."
    )


def _limit(result: dict[str, Any]) -> Finding:
    achieved, limit = result["flops_per_second"], result["matmul_flops_per_second"]
    rates = f"Training does {achieved / 1e9:,.0f} GFLOP/s, {achieved / limit:.0%} of a large matrix product here"
    return Finding("compute", 1.0, f"{rates} ({limit / 1e9:,.0f} GFLOP/s).")
