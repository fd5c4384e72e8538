"""The head: the linear layers from the network's outputs to the objective's."""

from itertools import pairwise

from torch import nn

from stocklstm.config.options import ModelOptions

_ACTIVATIONS: dict[str, type[nn.Module]] = {
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "gelu": nn.GELU,
    "elu": nn.ELU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "none": nn.Identity,
}


def build_head(inputs: int, outputs: int, options: ModelOptions) -> nn.Sequential:
    """An activation follows each layer but the last."""
    widths = [inputs, *options.head_sizes]
    head = nn.Sequential()
    for before, after in pairwise(widths):
        head.append(nn.Linear(before, after))
        head.append(_ACTIVATIONS[options.head_activation]())
    head.append(nn.Linear(widths[-1], outputs))
    return head


def count_head_weights(inputs: int, outputs: int, options: ModelOptions) -> int:
    """Without allocating them, so that too many can be refused."""
    widths = [inputs, *options.head_sizes, outputs]
    return sum(before * after for before, after in pairwise(widths))
