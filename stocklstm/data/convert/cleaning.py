"""Former home of this name. Import it from `stocklstm.data.convert.layouts.returns`."""

from stocklstm.data.convert.layouts.returns import compound

__all__ = ["compound"]
