"""Former home of this name. Import it from `stocklstm.compat.reading`."""

from stocklstm.compat.reading import KEPT_READING

__all__ = ["KEPT_READING"]
