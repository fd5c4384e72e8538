"""Say in words where one entry loses time against another, and which difference between them is the likely cause."""

from collections.abc import Mapping

from stocklstm.config.options import OPTIONS
from stocklstm.doctor.entries import Entry
from stocklstm.timing.ledger import RUN_PARTS, STEP_PHASES

TIE = 0.1  # single runs, perhaps on a shared machine, vary at least this much
# Like `Option.cause_of`, for the facts that are not options: the phases that each can slow down, with its rank among
# that phase's causes, where 1 is the likeliest. "arithmetic" is forward and backward.
_FACT_IS_CAUSE_OF: dict[str, Mapping[str, int]] = {
    "device": {"arithmetic": 2, "transfer": 1, "optimizer": 2, "validation": 4},
    "data": {"input": 1, "transfer": 2, "validation": 7, "setup": 1},
    "num_workers": {"input": 1},
    "persistent_workers": {"input": 3},
    "pin_memory": {"transfer": 2},
    "memory_gb": {"input": 2},
    "native_bf16": {"arithmetic": 13},
    "cpu": {"input": 5, "other": 3, "logging": 3, "setup": 2},
    "cores": {"arithmetic": 14, "input": 6, "other": 4, "setup": 3},
    "torch": {"arithmetic": 15},
}
_OPTION_IS_CAUSE_OF = {key.rpartition(".")[2]: option.cause_of for key, option in OPTIONS.items()}
_CAUSE_OF = _FACT_IS_CAUSE_OF | _OPTION_IS_CAUSE_OF
# What to suspect in a phase when no recorded fact differs.
_UNRECORDED_CAUSES = {
    "checkpoint": "a slower disk under the run folder, or more frequent saves",
    "setup": "data that is prepared in one and cached in the other, or a slower disk",
    "input": "a slower disk, or too little free memory to hold the data",
    "logging": "a slower logger or disk",
}


def explain_gap(slow: Entry, fast: Entry, slow_name: str, fast_name: str) -> str:
    """`slow` and `fast` go by the speed of the steps. Outside the steps, either may take longer."""
    sentences = [
        *_in_steps(slow, fast, slow_name),
        *_in_matrix_products(slow, fast, slow_name, fast_name),
        *_outside_steps(slow, fast, slow_name, fast_name),
        *_in_amount_of_work(slow, fast),
    ]
    return " ".join(sentences)


def _in_steps(slow: Entry, fast: Entry, slow_name: str) -> list[str]:
    ratio = fast.steps.rate / slow.steps.rate
    if ratio < 1 + TIE:
        return [f"Their steps are a tie: within {TIE:.0%} in samples/s."]
    gaps = {phase: slow.steps.phase_seconds[phase] - fast.steps.phase_seconds[phase] for phase in STEP_PHASES}
    phase = max(gaps, key=lambda each: gaps[each])
    whole_gap = 1 / slow.steps.rate - 1 / fast.steps.rate
    share = min(1.0, gaps[phase] / whole_gap)  # it can pass 1 if `slow` is the faster in another phase
    sentences = [
        f"{slow_name} trains {ratio:.1f}x slower, and {share:.0%} of the gap is in {phase}.",
        _cause(phase, slow, fast),
    ]
    if phase in slow.hot_lines:
        sentences.append(f"{slow_name}'s costliest line in {phase} is {slow.hot_lines[phase]}.")
    return sentences


def _in_matrix_products(slow: Entry, fast: Entry, slow_name: str, fast_name: str) -> list[str]:
    if not slow.matmul_flops or not fast.matmul_flops:
        return []
    ratio = slow.matmul_flops / fast.matmul_flops
    if max(ratio, 1 / ratio) <= 1 + TIE:
        return []
    return [f"{slow_name}'s device multiplies matrices at {ratio:.2f}x the speed of {fast_name}'s."]


def _outside_steps(slow: Entry, fast: Entry, slow_name: str, fast_name: str) -> list[str]:
    if slow.whole_run is None or fast.whole_run is None:
        return []
    phases = [phase for phase in RUN_PARTS if phase != "train"]
    gaps = {phase: slow.whole_run.phase_seconds[phase] - fast.whole_run.phase_seconds[phase] for phase in phases}
    phase = max(gaps, key=lambda each: abs(gaps[each]))
    seconds = abs(gaps[phase])
    if seconds <= TIE * max(slow.whole_run.seconds, fast.whole_run.seconds):
        return []
    longer = slow_name if gaps[phase] > 0 else fast_name
    return [f"Outside the steps, {longer} spends {seconds:.1f} s more on {phase}.", _cause(phase, slow, fast)]


def _in_amount_of_work(slow: Entry, fast: Entry) -> list[str]:
    if slow.whole_run is None or fast.whole_run is None or slow.whole_run.samples == fast.whole_run.samples:
        return []
    amounts = f"{slow.whole_run.samples:,} samples against {fast.whole_run.samples:,}"
    return [f"They did different amounts of work: {amounts}."]


def _cause(phase: str, slow: Entry, fast: Entry) -> str:
    kind = "arithmetic" if phase in ("forward", "backward") else phase
    differing = [fact for fact in slow.facts if fact in fast.facts and slow.facts[fact] != fast.facts[fact]]
    suspects = [fact for fact in differing if kind in _CAUSE_OF.get(fact, ())]
    if not suspects and phase in slow.hot_lines and slow.hot_lines[phase] != fast.hot_lines.get(phase):
        return "The two run different code there."
    if not suspects:
        unrecorded = _UNRECORDED_CAUSES.get(phase, "other work on the machine, or throttling")
        return f"No setting or hardware explains it; look for {unrecorded}."
    suspects.sort(key=lambda fact: _CAUSE_OF[fact][kind])
    likeliest, *others = (f"{fact} ({slow.facts[fact]} against {fast.facts[fact]})" for fact in suspects)
    if not others:
        return f"Likely cause: {likeliest}."
    return f"Likely cause: {likeliest}. Also different: {', '.join(others)}."
