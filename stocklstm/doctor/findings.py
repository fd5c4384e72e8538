"""Turn the doctor's measurements into a short ranked answer."""

from dataclasses import dataclass

from stocklstm.doctor.experiments import FEWEST_UPDATES
from stocklstm.doctor.measurements import ENOUGH_ROUNDS, Measurements, Outcome, smallest_fast_batch
from stocklstm.doctor.setup_checks import GPU_CHECK, LOAD_CHECK

WORTH_CHANGING = 4 / 3  # another batch size changes learning, so it is advised only from this speed-up
SLOW_INPUT = 1.15  # the input is a limit if training runs more than this much faster without it
_LEAST_LOADER_SHARE = 0.05


@dataclass(frozen=True)
class Finding:
    """One conclusion of the doctor's, in words."""

    topic: str
    speedup: float  # from acting on it; 1 when there is nothing to gain, or it cannot be measured
    text: str


def ranked_findings(measured: Measurements) -> list[Finding]:
    """Return the findings, the largest speed-up first.

    A GPU that torch cannot use comes before them all, though no experiment can measure that gain. So do other
    programs on the cores, which make the rest doubtful.
    """
    faults = {check.name: _fault(check.problem) for check in measured.checks if check.problem}
    first = [faults.pop(name) for name in (GPU_CHECK, LOAD_CHECK) if name in faults]
    shared_windows = [each for each in measured.varying("labels_per_sequence") if not each.speed.out_of_memory]
    findings = [
        *faults.values(),
        _input(measured),
        *map(_shared_windows, shared_windows),
        _batch(measured),
        _tuning(measured),
        _compute(measured),
    ]
    if graph := measured.graph:
        findings.append(Finding("graph", graph.gain, graph.text))
    if measured.not_measured or len(measured.of_config.speed.rates) < ENOUGH_ROUNDS:
        findings.append(_out_of_time(measured))
    findings.sort(key=lambda finding: -finding.speedup)
    return [*first, *findings]


def _fault(problem: str) -> Finding:
    on_one_line = " ".join(problem.split())
    return Finding("setup", 1.0, on_one_line)


def _input(measured: Measurements) -> Finding:
    loader = f"The loader alone serves {measured.loader_samples_per_second:,.0f} samples/s."
    if not measured.varying("preallocated"):
        return Finding("input", 1.0, loader)
    preallocated = measured.varying("preallocated")[0].against_config
    ran = "tie with the real ones" if preallocated.is_tie else f"run {preallocated.ratio:.2f}x as fast"
    evidence = f"preallocated batches {ran}. {loader}"
    # A loader that is far faster than training cannot be what holds it up, whatever a noisy round says.
    loaders_share = measured.of_config.speed.rate / measured.loader_samples_per_second
    if preallocated.ratio > SLOW_INPUT and not preallocated.is_tie and loaders_share > _LEAST_LOADER_SHARE:
        fix = "Put --data.cache_dir on a fast disk, and leave memory free for the panel."
        return Finding("input", preallocated.ratio, f"The input is a limit: {evidence} {fix}")
    return Finding("input", 1.0, f"The input is not the limit: {evidence}")


def _batch(measured: Measurements) -> Finding:
    current = measured.of_config
    enough = measured.enough_batch
    fewest_updates = min(FEWEST_UPDATES, current.updates_per_epoch)
    able_to_learn = [each for each in measured.by_batch_size if each.updates_per_epoch >= fewest_updates]
    advised = smallest_fast_batch(able_to_learn)

    limit = f"Bigger stops helping at {enough.batch_size:,} labels"
    if not measured.varying("batch_size"):
        return Finding("batch", 1.0, "No other batch size was tried.")
    if not measured.has_found_enough_batch:
        limit = f"The largest that was tried is the fastest, at {enough.batch_size:,} labels"
    if _is_worth_changing(advised):
        text = (
            f"A batch of {current.batch_size:,} wastes the device: --data.batch_size={advised.batch_size} runs "
            f"{advised.ratio:.1f}x as fast, with {advised.updates_per_epoch:,} updates an epoch in place of "
            f"{current.updates_per_epoch:,}. {limit}. That changes learning, so it is advice: "
            "check the validation loss."
        )
        return Finding("overhead", advised.ratio, text)

    updates = f"with {enough.updates_per_epoch:,} updates an epoch"
    if _is_worth_changing(enough):
        return Finding("batch", 1.0, f"{limit}, {updates}: {enough.ratio:.1f}x as fast, and too few to learn from.")
    if any(each.varies == "batch_size" for each in measured.not_measured):
        return Finding("batch", 1.0, f"No batch size that was tried is much faster than {current.batch_size:,}.")
    return Finding("batch", 1.0, f"The batch of {current.batch_size:,} keeps the device busy. {limit}, {updates}.")


def _is_worth_changing(outcome: Outcome) -> bool:
    return outcome.ratio >= WORTH_CHANGING and not outcome.against_config.is_tie


def _shared_windows(outcome: Outcome) -> Finding:
    text = (
        f"These are exact windows. Shared ones, --data.labels_per_sequence={outcome.experiment.value} with "
        f"--data.batch_size={outcome.batch_size}, train {outcome.ratio:.1f}x as fast, and --data.scoring=shared "
        "scores them that way too. That changes the objective, so it is advice: check the validation loss."
    )
    return Finding("windows", outcome.ratio, text)


def _tuning(measured: Measurements) -> Finding:
    tuning = measured.tuning
    if not tuning.is_complete:
        return Finding("settings", 1.0, "Time ran out before the faster settings could be confirmed. Raise --seconds.")
    if not tuning.changes and measured.not_measured:
        return Finding(
            "settings", 1.0, "Not every setting was tried, and none was found to be faster beyond the noise."
        )
    if not tuning.changes:
        text = "No other device, precision, kernel, layout, micro-batch or thread count is faster beyond the noise."
        return Finding("settings", 1.0, text)
    flags = " ".join(f"--{key}={value}" for key, value in tuning.changes.items())
    return Finding("settings", tuning.speedup, f"{flags} ran {tuning.speedup:.2f}x as fast, and changes only speed.")


def _out_of_time(measured: Measurements) -> Finding:
    names = ", ".join(experiment.name for experiment in measured.not_measured)
    rounds = len(measured.of_config.speed.rates)
    sentences = [f"Time ran out before these were tried: {names}."] if names else []
    if rounds < ENOUGH_ROUNDS:
        sentences.append(f"There was time for {rounds} round(s) only, so the figures are rough.")
    return Finding("time", 1.0, f"{' '.join(sentences)} Raise --seconds.")


def _compute(measured: Measurements) -> Finding:
    achieved = measured.flops_per_second
    limit = measured.matmul_flops_per_second
    text = (
        f"Training does {achieved / 1e9:,.0f} GFLOP/s, {achieved / limit:.0%} of a large matrix product here "
        f"({limit / 1e9:,.0f} GFLOP/s)."
    )
    return Finding("compute", 1.0, text)
