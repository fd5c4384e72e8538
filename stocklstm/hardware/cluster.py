"""Start the processes of a many-device run early, so that they agree on a run folder before a Trainer exists."""

import os
import re
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from lightning.fabric import Fabric
from lightning.fabric.strategies import DDPStrategy
from lightning.fabric.utilities.exceptions import MisconfigurationException

from stocklstm.common.errors import Stopped, UserError
from stocklstm.common.lightning_internals import abandon_other_ranks

Shared = TypeVar("Shared")


class Cluster:
    """The processes of a run: this one alone, or this one among several. The Trainer later joins the same group."""

    _was_launched = False  # a second process group in one script would race with the end of the first, and can hang

    def __init__(self, accelerator: str, devices: Any, num_nodes: int) -> None:
        # Without torchrun, "auto" is one device: a small LSTM rarely gains from more GPUs.
        self.devices = _processes_started_here() if devices == "auto" else devices
        self.num_nodes = _count_nodes(num_nodes)

        fabric = None
        if self.num_nodes == 1 and _is_one_device(self.devices):
            _require_one_process(devices)
            self.local_size = 1  # the processes on this node
        else:
            fabric = _make_fabric(accelerator, self.devices, self.num_nodes)
            self.local_size = len(getattr(fabric.strategy, "parallel_devices", []))
        self.size = self.local_size * self.num_nodes

        self._fabric = fabric if self.size > 1 else None
        if self._fabric:
            self._launch(self._fabric)
        self.rank = self._fabric.global_rank if self._fabric else 0
        self.local_rank = self._fabric.local_rank if self._fabric else 0  # among those on this node

    def from_first(self, decide: Callable[[], Shared]) -> Shared:
        """Call `decide` on the first rank, and give every rank its answer or its error."""
        if self._fabric is None:
            return decide()
        answer: Any = None
        problem = None
        if self.rank == 0:
            try:
                answer = decide()
            except UserError as error:
                problem = str(error)
        answer, problem = self._fabric.broadcast((answer, problem))
        if problem:
            raise UserError(problem)
        return answer

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._fabric is None or not torch.distributed.is_initialized():
            return
        if error is None or isinstance(error, Stopped):  # all ranks get here together
            torch.distributed.destroy_process_group()
            return
        abandon_other_ranks(self._fabric)
        if _is_lost_peer(error):
            raise UserError("Another rank has ended, so this one ends too. Its own message says why.") from error

    @staticmethod
    def _launch(fabric: Fabric) -> None:
        if Cluster._was_launched:
            raise UserError("A script can fit on several devices only once. Start a new process for each fit.")
        Cluster._was_launched = True
        fabric.launch()


def backend_for(accelerator: str) -> str:
    """Return the backend of torch.distributed. GPUs get gloo where there is no NCCL, as on Windows."""
    return "nccl" if accelerator == "cuda" and torch.distributed.is_nccl_available() else "gloo"


def _processes_started_here() -> int:
    """Return how many processes torchrun started on this node, or 1 without torchrun."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


def _count_nodes(asked: int) -> int:
    """Return the number of nodes, taken from torchrun if the user left the default.

    Otherwise each would train alone.
    """
    if asked == 1 and "LOCAL_WORLD_SIZE" in os.environ:
        return int(os.environ["WORLD_SIZE"]) // _processes_started_here()
    return asked


def _is_one_device(devices: Any) -> bool:
    if isinstance(devices, list):
        return len(devices) == 1
    return str(devices) == "1"


def _require_one_process(devices: Any) -> None:
    processes = _processes_started_here()
    if processes > 1:
        raise UserError(f"torchrun started {processes} processes, and --trainer.devices is {devices}. Remove it.")


def _make_fabric(accelerator: str, devices: Any, num_nodes: int) -> Fabric:
    if "ipykernel" in sys.modules:
        raise UserError("Several devices cannot start from a notebook. Run `stocklstm fit` in a terminal.")
    try:
        strategy = DDPStrategy(process_group_backend=backend_for(accelerator))
        return Fabric(accelerator=accelerator, devices=devices, num_nodes=num_nodes, strategy=strategy)
    except (MisconfigurationException, ValueError, TypeError, RuntimeError) as error:
        raise UserError(f"--trainer.devices={devices}: {error}") from error


def _is_lost_peer(error: BaseException) -> bool:
    """Return whether the error says that another rank has ended.

    gloo raises a plain RuntimeError, so only its text can tell. Nothing but the wording of the last message depends on
    this: the run ends either way.
    """
    return isinstance(error, RuntimeError) and bool(re.search("(closed|reset) by (remote )?peer", str(error)))
