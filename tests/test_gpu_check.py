import json
from pathlib import Path

import pytest

from benchmarks import gpu_check, speed
from benchmarks.bench import Bench


def test_every_part_runs_and_a_failed_one_stops_no_other(monkeypatch, capsys):
    def broken(check):
        raise RuntimeError("CUDA error: planted")

    monkeypatch.setattr(gpu_check, "PARTS", {broken: 1} | gpu_check.PARTS)
    # Small passes, since the size of the arithmetic is not what is tested.
    options = Bench.options
    monkeypatch.setattr(Bench, "options", lambda *args, **more: [*options(*args, **more), "--model.hidden_size=8"])
    take_turns = speed.take_turns

    def fewer_turns(commands, *args):
        """Each process takes seconds to start, so those that differ only by an option borrow another's rates."""
        rates = take_turns({name: commands[name] for name in ("per-sample", "plain", "shared, streamed")}, *args)
        return dict.fromkeys(commands, rates["shared, streamed"]) | rates

    monkeypatch.setattr(speed, "take_turns", fewer_turns)
    check = gpu_check.new_check(Path("sent"), Path(), quick=True)
    assert not gpu_check.run_all(check, lambda part, check, seconds: gpu_check.run_here(part, check))
    parts = json.loads(Path("sent/results.json").read_text())["parts"]
    assert {name: part["text"] for name, part in parts.items() if part["status"] != "passed"} == {
        "broken": "CUDA error: planted"
    }
    assert len(parts) == 7 and "Traceback" in Path("sent/broken.log").read_text()
    assert ("NO USABLE GPU" in Path("sent/README.md").read_text()) == (check.bench.accelerator == "cpu")
    assert all(row in Path("sent/benchmark.md").read_text() for row in ("per-sample", "packed", "unpadded", "streamed"))


@pytest.mark.parametrize(("seconds", "status"), [(0.2, "FAILED"), (200, "passed")])
def test_a_part_has_a_process_and_a_time_limit_of_its_own(seconds, status):
    check = gpu_check.new_check(Path("sent"), Path(), quick=True)
    assert gpu_check.run_apart(gpu_check.predictions, check, seconds)["status"] == status
