"""The `model.` keys."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal

from stocklstm.common.errors import UserError, require_one_of
from stocklstm.config.declaration import (
    ARCHITECTURE,
    EVALUATING,
    MEASURING,
    RUNNING_A_MODEL,
    TRAINING,
    TUNING,
    Options,
    Rule,
    option,
)
from stocklstm.config.options.reading import FEATURE_SETS

DEFAULT_LOSS = "squared"
DEFAULT_COST_BPS = 10.0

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
        "The loss for a rank or a return: `squared`, or `huber`, which is linear beyond one standard deviation. "
        "`sharpe` trains "
        "on a portfolio's Sharpe ratio after costs, with any target.",
        ARCHITECTURE,
        searchable=False,
        choices=("squared", "huber", "sharpe"),
        cause_of={"arithmetic": 12},
    )
    cost_bps: float = option(
        DEFAULT_COST_BPS,
        "The cost of each purchase and sale, in basis points, when model.loss or monitor is `sharpe`.",
        TUNING,
        resume=Rule.FIXED,
        commands=(*MEASURING, *EVALUATING),
        searchable=False,
        least=0,
        most=10_000,
    )
    weighting: Literal["auto", "equal", "score", "optimal"] = option(
        "auto",
        "The --weighting by which `report` and `predict` trade this model. `auto` is `score` for model.loss sharpe, "
        "and else `equal`. It does not change training.",
        TUNING,
        commands=TRAINING,
        searchable=False,
    )
    member_sets: list[list[str]] | None = option(
        None,
        "Which of data.feature_sets each member of the ensemble reads, such as [[standard],[standard,bars]]. The list "
        "repeats, and all members read your own features. A lone network reads everything, as all do by default.",
        ARCHITECTURE,
    )
    ensemble: int = option(
        1,
        "How many networks to train and average. They start from different weights, and see the same batches.",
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
        (), "The sizes of hidden layers between the network and the output, such as [24,12,6].", ARCHITECTURE, least=1
    )
    head_activation: Literal["relu", "leaky_relu", "gelu", "elu", "tanh", "sigmoid", "none"] = option(
        "relu", "The activation after each layer of model.head_sizes.", ARCHITECTURE, commands=(*MEASURING, "import")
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
        "Pad the features with zeros to a multiple of this, which suits tensor cores. 1 adds none.",
        ARCHITECTURE,
        least=1,
        most=100_000,
    )
    learning_rate: float = option(0.003, "Adam's learning rate, at its peak if there is a schedule.", TUNING, least=0)
    weight_decay: float = option(0.0, "Decoupled weight decay, as in AdamW.", TUNING, least=0)
    schedule: Literal["constant", "linear", "cosine"] | None = option(
        "constant",
        "The learning rate's schedule. `linear` and `cosine` warm up over 5% of the steps, then decay to 0.",
        TUNING,
        commands=TRAINING,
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
        for name in chain.from_iterable(self.member_sets or ()):
            require_one_of("model.member_sets", name, FEATURE_SETS)
        if not 0 <= self.dropout < 1:
            raise UserError(f"--model.dropout is {self.dropout}. Give a number from 0 to below 1.")


def own_weighting(options: Mapping[str, Any]) -> str:
    """Return the weighting by which a run with these options is traded by default."""
    if options["model.weighting"] != "auto":
        return str(options["model.weighting"])
    return "score" if is_portfolio_loss(options["model.loss"]) else "equal"


def trained_for_cost_bps(options: Mapping[str, Any]) -> float | None:
    """Return the cost of a run whose loss was a portfolio's Sharpe ratio."""
    return options["model.cost_bps"] if is_portfolio_loss(options["model.loss"]) else None


def is_portfolio_loss(loss: str) -> bool:
    """Tell whether this `model.loss` trains scores that are weights, and forecast nothing."""
    return loss == "sharpe"
