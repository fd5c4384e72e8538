import pytest

from stocklstm.timing.verdict import verdict

USUAL_STEP = {
    "input": 0.01,
    "transfer": 0,
    "forward": 0.35,
    "backward": 0.6,
    "optimizer": 0.01,
    "logging": 0,
    "other": 0.03,
}
USUAL_RUN = {"setup": 7, "train": 40, "validation": 7, "checkpoint": 0.1, "teardown": 0}


def recorded(busy=None, waiting=None, **changes):
    """The figures of a healthy run, with some phases of its step or parts of the run changed."""
    step = {phase: changes.get(phase, usual) for phase, usual in USUAL_STEP.items()}
    wall = {part: changes.get(part, usual) for part, usual in USUAL_RUN.items()}
    return {
        "step_share": {phase: part / sum(step.values()) for phase, part in step.items()},
        "wall_seconds": wall | {"total": sum(wall.values())},
        "step_seconds": {"mean": 0.1},
        "gpu_busy": busy,
        "gpu_waiting": waiting,
    }


@pytest.mark.parametrize(
    ("timing", "bound_by"),
    [
        (recorded(), "compute"),
        (recorded(busy=0.95), "compute"),
        (recorded(busy=0.2), "overhead"),
        (recorded(busy=0.5, input=0.15), "overhead"),
        (recorded(busy=0.95, waiting=0.4), "overhead"),
        (recorded(busy=0.4, waiting=0.1), "compute"),
        (recorded(other=0.6), "overhead"),
        (recorded(busy=0.2, input=3), "input"),
        (recorded(input=0.3, validation=90), "validation"),
        (recorded(setup=60), "setup"),
        (recorded(checkpoint=15), "checkpoint"),
    ],
)
def test_the_largest_cost_over_its_limit_is_named(timing, bound_by):
    assert verdict(timing)["bound_by"] == bound_by


def test_the_most_to_gain_and_advice_passed_in():
    found = verdict(recorded(setup=0, train=10, validation=30, checkpoint=0), {"validation": "ours"})
    assert found["max_speedup"] == pytest.approx(4)
    assert found["advice"] == "ours"
