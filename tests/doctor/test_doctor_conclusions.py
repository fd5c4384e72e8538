"""What the doctor concludes from given speeds. Nothing is timed here."""

from dataclasses import replace

import pytest

from stocklstm.doctor.examine import with_winners
from stocklstm.doctor.experiments import NO_CHANGE, Experiment, Variant
from stocklstm.doctor.findings import ranked_findings
from stocklstm.doctor.measurements import Comparison, Measurements, Outcome, Speed, Tuning, smallest_fast_batch
from stocklstm.doctor.setup_checks import Check

BASE = Variant("cpu", "32-true", "dense", batch_size=64, micro_batch_size=64, threads=2)


def steady(rate):
    return Speed([rate] * 5)


def best_variant(base, rates):
    """`rates` has the samples/s of each experiment. The base runs at 100."""
    speeds = {experiment.variant: steady(rate) for experiment, rate in rates.items()}
    return with_winners(base, list(rates), {base: steady(100), **speeds})


def changing(name, value):
    return Experiment(name, replace(BASE, **{name: value}))


def outcome(experiment, ratio, rate=100, updates=49):
    return Outcome(
        experiment,
        speed=steady(rate),
        against_config=Comparison(ratio, is_tie=ratio == 1),
        micro_batches=1,
        training_labels=updates * experiment.variant.batch_size,
        labels_in_step=experiment.variant.batch_size,
    )


def findings_from(*outcomes, faults=()):
    measured = Measurements(
        outcomes=[outcome(Experiment(NO_CHANGE, BASE), 1), outcome(changing("preallocated", True), 1), *outcomes],
        tuning=Tuning({"model.kernel": "fused"}, speedup=1.1),
        checks=[Check(name, "", f"{name} is wrong") for name in faults],
        flops_per_second=1e9,
        matmul_flops_per_second=1e9,
        loader_samples_per_second=1e9,
        disk_bytes_per_second=1e9,
    )
    return ranked_findings(measured)


@pytest.mark.parametrize(
    ("rates", "is_tie"),
    [
        ([103] * 5, True),
        ([110, 112, 98, 111, 115], True),
        ([110, 112, 108, 111, 115], False),
        ([50, 50, 101, 50, 50], False),
    ],
)
def test_a_difference_within_the_noise_is_a_tie(rates, is_tie):
    assert Speed(rates).against(steady(100)).is_tie == is_tie


def test_one_noisy_round_is_no_finding():
    assert Speed([144]).against(Speed([100])).is_tie
    assert Speed([300]).against(Speed([100])).is_faster


def test_a_loader_far_faster_than_training_is_never_the_limit_and_untried_sizes_are_not_judged():
    config = outcome(Experiment(NO_CHANGE, BASE), 1)
    measured = Measurements([config, outcome(changing("preallocated", True), 2)], Tuning(), [], 1, 1, 1e6, 1)
    texts = {finding.topic: finding.text for finding in ranked_findings(measured)}
    assert texts["input"].startswith("The input is not the limit")
    assert texts["batch"] == "No other batch size was tried."
    assert ranked_findings(replace(measured, loader_samples_per_second=200))[0].topic == "input"


def test_only_clear_wins_that_leave_learning_alone_are_taken():
    rates = {
        changing("batch_size", 999): 500,
        changing("layout", "packed"): 102,
        changing("micro_batch_size", 16): 140,
        changing("micro_batch_size", 8): 120,
        changing("threads", 1): 60,
    }
    assert best_variant(BASE, rates) == replace(BASE, micro_batch_size=16)


def test_a_winner_keeps_the_kernel_that_it_won_with():
    base = replace(BASE, precision="bf16-mixed", kernel="torch")
    fp32 = replace(base, precision="32-true", kernel="fused")
    rates = {Experiment("precision", fp32): 135, Experiment("threads", replace(base, threads=1)): 110}
    assert best_variant(base, rates) == replace(fp32, threads=1)


def test_another_device_takes_along_no_win_from_the_old_one():
    rates = {changing("threads", 1): 300, changing("accelerator", "cuda"): 200}
    assert best_variant(BASE, rates) == replace(BASE, accelerator="cuda")


def test_a_batch_is_large_enough_once_it_is_near_the_best():
    ratios = {8: 1, 64: 9.5, 512: 10}
    outcomes = [outcome(changing("batch_size", size), ratio) for size, ratio in ratios.items()]
    assert smallest_fast_batch(outcomes).batch_size == 64


@pytest.mark.parametrize(
    ("ratio", "rate", "updates", "wasteful"), [(1.13, 150, 45, False), (1.5, 150, 19, False), (1.5, 110, 45, True)]
)
def test_a_batch_is_wasteful_only_for_a_large_gain_that_leaves_enough_updates(ratio, rate, updates, wasteful):
    findings = findings_from(outcome(changing("batch_size", 512), ratio, rate, updates))
    assert findings[0].topic == ("overhead" if wasteful else "settings")
    assert any("wastes" in finding.text for finding in findings) == wasteful


def test_the_largest_gain_leads_unless_the_gpu_cannot_be_used():
    outcomes = [outcome(changing("batch_size", 512), 1.5), outcome(changing("labels_per_sequence", 42), 12.0)]
    topics = [finding.topic for finding in findings_from(*outcomes, faults=["disk"])]
    assert topics[:4] == ["windows", "overhead", "settings", "setup"]
    assert findings_from(*outcomes, faults=["card"])[0].text == "card is wrong"
