"""Former home of this name. Import it from `stocklstm.data.convert.prices.labels`."""

from stocklstm.data.convert.prices.labels import forward_returns

__all__ = ["forward_returns"]
