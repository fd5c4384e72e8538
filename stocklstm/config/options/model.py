"""The `model.` keys."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from stocklstm.config.declaration import Options, option
from stocklstm.config.policies import (
    ARCHITECTURE,
    EVALUATING,
    MEASURING,
    RUNNING_A_MODEL,
    TRAINING,
    TUNING,
    Rule,
)
from stocklstm.errors import UserError, require_one_of
from stocklstm.objectives import DEFAULT_COST_BPS, DEFAULT_LOSS, LOSSES

# The built-in networks, with their names in a report.
NETWORKS = {"lstm": "LSTM", "gru": "GRU", "mlp": "MLP", "linear": "linear network"}
_CLASS_PATH = re.compile(r"\w+([.:]\w+)+")


@dataclass(frozen=True)
class ModelOptions(Options):
    """The model"""

    prefix = "model."
    network: str = option(
        "lstm",
        "`lstm`, `gru`, `mlp`, `linear`, or the class path of your own module, such as nets.MyNet.",
        ARCHITECTURE,
        commands=RUNNING_A_MODEL,
        cause_of={"arithmetic": 6},
    )
    loss: str = option(
        DEFAULT_LOSS,
        "For a rank or a return, `squared`, or `huber`, which is linear beyond one standard deviation. `sharpe` trains "
        "on a portfolio's Sharpe ratio after costs, with any target.",
        ARCHITECTURE,
        searchable=False,
        choices=LOSSES,
        cause_of={"arithmetic": 12},
    )
    cost_bps: float = option(
        DEFAULT_COST_BPS,
        "The cost of each purchase and sale, in basis points, for the loss or the monitor `sharpe`.",
        TUNING,
        resume=Rule.FIXED,
        commands=(*MEASURING, *EVALUATING),
        searchable=False,
        least=0,
        most=10_000,
    )
    ensemble: int = option(
        1,
        "How many networks are trained, from different starts on the same batches, and averaged.",
        ARCHITECTURE,
        least=1,
        most=100,
        cause_of={"arithmetic": 6, "optimizer": 3},
    )
    hidden_size: int = option(
        72, "Units in each layer.", ARCHITECTURE, least=1, most=100_000, cause_of={"arithmetic": 6, "optimizer": 3}
    )
    num_layers: int = option(
        3, "Layers of the network.", ARCHITECTURE, least=1, most=1000, cause_of={"arithmetic": 7, "optimizer": 4}
    )
    dropout: float = option(0.0, "Dropout between the layers and before the head.", TUNING)
    head_sizes: Sequence[int] = option(
        (), "Hidden layers between the network and the output, such as [24,12,6].", ARCHITECTURE, least=1
    )
    head_activation: Literal["relu", "leaky_relu", "gelu", "elu", "tanh", "sigmoid", "none"] = option(
        "relu", "What follows each of those hidden layers.", ARCHITECTURE, commands=(*MEASURING, "import")
    )
    layout: Literal["dense", "packed"] = option(
        "dense",
        "Feed the LSTM a `dense` tensor or a `packed` sequence. They choose different cuDNN kernels.",
        TUNING,
        commands=RUNNING_A_MODEL,
        cause_of={"arithmetic": 11},
    )
    pad_features_to: int = option(
        8,
        "Add zero inputs up to a multiple of this, for tensor cores. 1 adds none.",
        ARCHITECTURE,
        least=1,
        most=100_000,
    )
    learning_rate: float = option(0.003, "Adam's learning rate, at its peak if there is a schedule.", TUNING, least=0)
    weight_decay: float = option(0.0, "Decoupled weight decay, as in AdamW.", TUNING, least=0)
    schedule: Literal["constant", "linear", "cosine"] | None = option(
        "constant", "`linear` and `cosine` warm up over 5% of the steps, then decay to 0.", TUNING, commands=TRAINING
    )
    kernel: Literal["auto", "fused", "torch"] = option(
        "auto",
        "What runs the LSTM on a CPU: our `fused` kernel or `torch`'s. `auto` goes by hardware and shape.",
        TUNING,
        commands=RUNNING_A_MODEL,
        per_machine=True,
        cause_of={"arithmetic": 5, "validation": 3},
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require_one_of("model.schedule", self.schedule or "constant", ("constant", "linear", "cosine"))
        if self.network not in NETWORKS and not _CLASS_PATH.fullmatch(self.network):
            fix = f"Choose one of: {', '.join(NETWORKS)}; or give a class path such as nets.MyNet."
            raise UserError(f"--model.network is {self.network!r}. {fix}")
        if not 0 <= self.dropout < 1:
            raise UserError(f"--model.dropout is {self.dropout}. Give a number from 0 to below 1.")
