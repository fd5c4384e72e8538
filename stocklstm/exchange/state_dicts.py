"""Read the tensors of a file that someone's own script has saved, without running any code from it."""

import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stocklstm.errors import UserError
from stocklstm.storage import read_bytes

Weights = dict[str, torch.Tensor]

# The keys under which scripts usually save a state_dict, beside the epoch and the optimizer.
_WRAPPER_KEYS = ("state_dict", "model_state_dict", "model_state", "model", "net")
# A loss with class weights is often an attribute of the model, and plays no part in its forecasts.
_LOSS_WEIGHT = re.compile(r"(loss|criterion)\w*\.(pos_)?weight$", re.IGNORECASE)
_HOW_TO_SAVE = "Save it with torch.save(model.state_dict(), path)."


def read_state_dict(path: Path) -> Weights:
    """The file's tensors by name, in float32, without the class weights of a loss."""
    content = _unwrapped(_load(path))
    if not isinstance(content, dict) or not content or not all(map(torch.is_tensor, content.values())):
        raise UserError(f"{path}: it holds no state_dict. {_HOW_TO_SAVE}")
    return {str(name): values.float() for name, values in content.items() if not _LOSS_WEIGHT.search(str(name))}


def _load(path: Path) -> Any:
    read_bytes(path, 0)  # report a missing or unreadable file as such, and not as a damaged one
    try:
        with torch.serialization.safe_globals(_numpy_number_parts()):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        cause = "it holds more than tensors, such as a whole model, or is no PyTorch file"
        raise UserError(f"{path}: refused: {cause}. {_HOW_TO_SAVE}") from error
    except Exception as error:  # the unpickler fails in many ways on bytes that are not its own
        raise UserError(f"{path}: damaged, or not a PyTorch file of weights. {_HOW_TO_SAVE}") from error


def _numpy_number_parts() -> list[Any]:
    """What it takes to unpickle one of NumPy's numbers. A loss that was saved beside the weights is often one."""
    make_scalar = np.float64(0).__reduce__()[0]
    as_numpy_1_named_it = (make_scalar, "numpy.core.multiarray.scalar")
    dtype_classes = [type(np.dtype(name)) for name in ("float32", "float64", "int64")]
    return [make_scalar, as_numpy_1_named_it, np.dtype, *dtype_classes]


def _unwrapped(content: Any) -> Any:
    """The state_dict inside a dictionary that also holds, say, the epoch and the optimizer."""
    while isinstance(content, dict):
        inner = [content[key] for key in _WRAPPER_KEYS if isinstance(content.get(key), dict)]
        if not inner:
            break
        content = inner[0]
    return content
