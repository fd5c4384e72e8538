"""Which network `model.network` names."""

from stocklstm.config.options import ModelOptions
from stocklstm.model.networks.base import Network
from stocklstm.model.networks.custom import Custom
from stocklstm.model.networks.feed_forward import Linear, Mlp
from stocklstm.model.networks.gru import Gru
from stocklstm.model.networks.lstm import Lstm

_BUILT_IN: dict[str, type[Network]] = {"lstm": Lstm, "gru": Gru, "mlp": Mlp, "linear": Linear}


def choose_network(options: ModelOptions) -> Network:
    """A name that is not built in is the class path of the user's own module."""
    kind = _BUILT_IN.get(options.network, Custom)
    return kind(options)
