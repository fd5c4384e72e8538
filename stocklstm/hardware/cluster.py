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

from stocklstm.errors import Stopped, UserError
from stocklstm.lightning_internals import abandon_other_ranks

Shared = TypeVar("Shared")


class Cluster:
    """One process, or this one among several. The Trainer later joins the same process group."""

    _was_launched = False  # a second process group in one script would race with the end of the first, and can hang

    def __init__(self, accelerator: str, devices: Any, num_nodes: int) -> None:
        self.devices = _launched_here() if devices == "auto" else devices
        if "LOCAL_WORLD_SIZE" in os.environ and num_nodes == 1:  # torchrun: count nodes, or each trains alone
            num_nodes = int(os.environ["WORLD_SIZE"]) // _launched_here()
        self.num_nodes = num_nodes
        self._fabric: Fabric | None = None
        self.local_size = self.size = 1
        self.rank = 0
        if num_nodes == 1 and (len(self.devices) == 1 if isinstance(self.devices, list) else str(self.devices) == "1"):
            if _launched_here() > 1:
                raise UserError(
                    f"torchrun started {_launched_here()} processes, and --trainer.devices is {devices}. Remove it."
                )
            return
        if "ipykernel" in sys.modules:
            raise UserError("Several devices cannot start from a notebook. Run `stocklstm fit` in a terminal.")
        try:
            strategy = DDPStrategy(process_group_backend=backend_for(accelerator))
            fabric = Fabric(accelerator=accelerator, devices=self.devices, num_nodes=num_nodes, strategy=strategy)
        except (MisconfigurationException, ValueError, TypeError, RuntimeError) as error:
            raise UserError(f"--trainer.devices={devices}: {error}") from error
        self.local_size = len(getattr(fabric.strategy, "parallel_devices", []))
        self.size = self.local_size * num_nodes
        if self.size > 1:
            if Cluster._was_launched:
                raise UserError("A script can fit on several devices only once. Start a new process for each fit.")
            Cluster._was_launched = True
            fabric.launch()
            self._fabric, self.rank = fabric, fabric.global_rank

    def from_first(self, decide: Callable[[], Shared]) -> Shared:
        """The first rank decides and all get its answer, or its error."""
        if self._fabric is None:
            return decide()
        answer: tuple[Any, str | None] = (None, None)
        if self.rank == 0:
            try:
                answer = (decide(), None)
            except UserError as error:
                answer = (None, str(error))
        value, problem = self._fabric.broadcast(answer)
        if problem:
            raise UserError(problem)
        return value

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._fabric is None or not torch.distributed.is_initialized():
            return
        if error is None or isinstance(error, Stopped):  # all ranks get here together
            torch.distributed.destroy_process_group()
            return
        abandon_other_ranks(self._fabric)
        if isinstance(error, RuntimeError) and re.search("(closed|reset) by (remote )?peer", str(error)):
            raise UserError("Another rank has ended, so this one ends too. Its own message says why.") from error


def backend_for(accelerator: str) -> str:
    """Windows has no NCCL."""
    return "nccl" if accelerator == "cuda" and torch.distributed.is_nccl_available() else "gloo"


def is_first_process() -> bool:
    return all(os.environ.get(name, "0") == "0" for name in ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"))


def _launched_here() -> int:
    """The processes that torchrun started on this node, or else 1: a small LSTM rarely gains from more GPUs."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
