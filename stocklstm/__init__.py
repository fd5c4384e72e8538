"""Train LSTMs on CRSP stock data fast, without look-ahead, and see where the time goes.

The names in `__all__` are the public interface. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stocklstm.data.module import StockDataModule
    from stocklstm.errors import UserError
    from stocklstm.model.module import StockLSTM
    from stocklstm.report.command import report
    from stocklstm.run_store.run import Run
    from stocklstm.studies.sweep import sweep
    from stocklstm.studies.walk_forward import walk_forward
    from stocklstm.timing.step_timer import StepTimer
    from stocklstm.timing.watching.watcher import watch
    from stocklstm.training.fit import fit
    from stocklstm.training.predict import predict

__version__ = "0.1.0"
__all__ = [
    "Run",
    "StepTimer",
    "StockDataModule",
    "StockLSTM",
    "UserError",
    "fit",
    "predict",
    "report",
    "sweep",
    "walk_forward",
    "watch",
]

# Importing torch takes seconds, and `stocklstm --help` must not wait for it.
_MODULE_OF = {
    "Run": "run_store.run",
    "StepTimer": "timing.step_timer",
    "StockDataModule": "data.module",
    "StockLSTM": "model.module",
    "UserError": "errors",
    "fit": "training.fit",
    "predict": "training.predict",
    "report": "report.command",
    "sweep": "studies.sweep",
    "walk_forward": "studies.walk_forward",
    "watch": "timing.watching.watcher",
}

# `report` is both a function and a folder. Python binds a folder's name here when it is first imported, which would
# hide the function. So import the folder, which loads nothing, and unbind it.
import_module("stocklstm.report")
del globals()["report"]


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'stocklstm' has no attribute {name!r}")
    return getattr(import_module(f"stocklstm.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
