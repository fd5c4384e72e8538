"""What batches depend on in a Lightning Trainer and its model."""

from dataclasses import dataclass

import torch
from lightning.pytorch import LightningModule, Trainer

from stocklstm.hardware import memory
from stocklstm.objectives import Objective


@dataclass(frozen=True)
class TrainerFacts:
    """A data module also works without a trainer. It then serves one process, in fp32 on the CPU."""

    trainer: Trainer | None

    @property
    def device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")

    @property
    def dtype(self) -> torch.dtype:
        return memory.input_dtype(self.trainer.precision, self.device.type) if self.trainer else torch.float32

    @property
    def rank(self) -> int:
        return self.trainer.global_rank if self.trainer else 0

    @property
    def ranks(self) -> int:
        return self.trainer.world_size if self.trainer else 1

    @property
    def is_fitting(self) -> bool:
        return self.trainer is not None and self.trainer.state.fn == "fit"

    @property
    def state_width(self) -> int:
        return getattr(self._model, "state_width", memory.DEFAULT_STATE_WIDTH)

    @property
    def objective(self) -> Objective | None:
        """None for a LightningModule of the user's own."""
        objective = getattr(self._model, "objective", None)
        return objective if isinstance(objective, Objective) else None

    def common_seed(self) -> int:
        """The first rank's, so that all ranks draw the same epoch. All of them must call this."""
        seed = torch.initial_seed()
        return self.trainer.strategy.broadcast(seed) if self.trainer else seed

    def least_gpu_bytes(self) -> int | None:
        """The least usable memory of any rank's GPU, since all need the same micro-batch size. All must call this."""
        if self.trainer is None or self.device.type != "cuda":
            return None
        own = torch.tensor(memory.usable_gpu_bytes(self.device), device=self.device)
        return int(self.trainer.strategy.reduce(own, reduce_op="min"))

    @property
    def _model(self) -> LightningModule | None:
        return self.trainer.lightning_module if self.trainer else None
