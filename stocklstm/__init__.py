"""Train LSTMs on CRSP stock data fast, without look-ahead, and see where the time goes.

The names in `__all__` are the public interface. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stocklstm.common.errors import UserError
    from stocklstm.data.module import StockDataModule
    from stocklstm.model.module import StockLSTM
    from stocklstm.reporting.command import report
    from stocklstm.reporting.feature_ideas import features
    from stocklstm.runs.run import Run
    from stocklstm.studies.sweep import sweep
    from stocklstm.studies.walk_forward import walk_forward
    from stocklstm.timing.step_timer import StepTimer
    from stocklstm.training.fit import fit
    from stocklstm.training.predict import predict
    from stocklstm.watching.watcher import watch

__version__ = "0.1.0"
__all__ = [
    "Run",
    "StepTimer",
    "StockDataModule",
    "StockLSTM",
    "UserError",
    "features",
    "fit",
    "predict",
    "report",
    "sweep",
    "walk_forward",
    "watch",
]

# Importing torch takes seconds, and `stocklstm --help` must not wait for it.
_MODULE_OF = {
    "Run": "runs.run",
    "StepTimer": "timing.step_timer",
    "StockDataModule": "data.module",
    "StockLSTM": "model.module",
    "UserError": "common.errors",
    "features": "reporting.feature_ideas",
    "fit": "training.fit",
    "predict": "training.predict",
    "report": "reporting.command",
    "sweep": "studies.sweep",
    "walk_forward": "studies.walk_forward",
    "watch": "watching.watcher",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'stocklstm' has no attribute {name!r}")
    return getattr(import_module(f"stocklstm.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
