"""Try `cuda_graph` against the ordinary step, in a process of its own, since a failed capture can spoil one."""

import json
import math
import pickle
import subprocess
import sys
from dataclasses import asdict, replace
from typing import Any

import torch
from lightning.pytorch import Callback

from stocklstm.common import console
from stocklstm.common.errors import UserError
from stocklstm.config.settings import Settings
from stocklstm.doctor.experiments import Variant
from stocklstm.doctor.measurements import GraphTrial
from stocklstm.doctor.timed_training import ROUNDS, Bench
from stocklstm.hardware.machine import compute_settings
from stocklstm.training import assembly
from stocklstm.training.failures import quiet_libraries
from stocklstm.training.step import LeanStep

COMPARED_STEPS = 30
LOSS_TOLERANCE = 0.005  # as a share of the loss. In fp16, padding a batch changes the rounding.
_MOST_SECONDS_TO_START = 120


def try_graph_apart(settings: Settings, base: Variant, seconds: float) -> GraphTrial:
    command = [sys.executable, "-m", __name__]
    limit = _MOST_SECONDS_TO_START + 2 * seconds
    try:
        done = subprocess.run(
            command, input=pickle.dumps((settings, base, seconds)), capture_output=True, timeout=limit
        )
    except subprocess.TimeoutExpired:
        return GraphTrial(f"its trial had not ended after {limit:.0f} s.")
    if done.returncode:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return GraphTrial(f"its trial ended with status {done.returncode}. {last_line}")
    return GraphTrial(**json.loads(done.stdout.splitlines()[-1]))


def try_graph(settings: Settings, base: Variant, seconds: float) -> GraphTrial:
    """Train the same weights on the same batches both ways, and time both only if their losses agree."""
    data = assembly.load_data(settings)
    objective = assembly.make_model(settings, data).objective
    as_graph = replace(base, cuda_graph=True)
    if data.windows(base.placement.device, base.placement.dtype).streams_to_gpu:
        return GraphTrial("the panel does not fit on the GPU.")

    without_dropout = Bench(data, settings.with_values({"model.dropout": 0.0}), objective, base)
    try:
        ordinary, replayed = (_losses(without_dropout, variant) for variant in (base, as_graph))
    except UserError as error:
        return GraphTrial(str(error))
    gap = float(((replayed - ordinary) / ordinary).abs().max())
    if not gap <= LOSS_TOLERANCE:
        return GraphTrial(f"its losses differ from the ordinary step's by {gap:.1%}. Please tell us.")

    bench = Bench(data, settings, objective, base)
    speeds = bench.run_rounds([base, as_graph], seconds / (2 * ROUNDS), math.inf, "CUDA graph")
    comparison = speeds[as_graph].against(speeds[base])
    if not comparison.ratio:
        return GraphTrial("it runs out of memory.")
    return GraphTrial(loss_gap=gap, speedup=comparison.ratio, is_tie=comparison.is_tie)


def _losses(bench: Bench, variant: Variant) -> torch.Tensor:
    log = _Losses()
    torch.manual_seed(0)
    bench.train_steps(variant, COMPARED_STEPS, [log])
    return torch.stack(log.losses).cpu()


class _Losses(Callback):
    def __init__(self) -> None:
        self.losses: list[torch.Tensor] = []

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, *_: Any) -> None:
        step = next(each for each in trainer.callbacks if isinstance(each, LeanStep))
        if step.why_no_graph:
            raise UserError(f"{step.why_no_graph}.")
        self.losses.append(outputs["loss"])


if __name__ == "__main__":
    arguments = pickle.load(sys.stdin.buffer)
    with quiet_libraries(), console.muted(), compute_settings(None):
        trial = try_graph(*arguments)
    print(json.dumps(asdict(trial)))
