"""Write a model and its scaler as one ONNX graph, once ONNX Runtime has shown that it gives the model's results."""

from __future__ import annotations

import io
import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn

from stocklstm.common.errors import UserError
from stocklstm.common.storage import read_bytes, write_bytes
from stocklstm.model.module import StockLSTM

if TYPE_CHECKING:
    from stocklstm.exchange.exporting import Exportable

_INPUT_NAME = "features"
# The graph is checked on another batch size than it is traced on, since tracing can fix a size in it.
_TRACED_BATCH = 2
_CHECKED_BATCH = 5


def write_onnx(exportable: Exportable, output: Path) -> None:
    _require_onnx()
    model = ScaledModel(exportable.model, exportable.scaling()).eval()
    example = _example_input(model, exportable.look_back)
    try:
        graph = _trace(model, example[:_TRACED_BATCH], exportable.output_words.onnx_name)
        graph = _with_metadata(graph, exportable.metadata())
        from_onnx = _run(graph, example)
    except Exception as error:  # a network of the user's own may use anything
        raise UserError(f"ONNX cannot express this network: {str(error)[:300]}. Use `stocklstm predict`.") from error
    if not np.allclose(from_onnx, model(example).detach(), atol=1e-4):
        raise UserError("In ONNX this network gives other results on another batch size. Use `stocklstm predict`.")
    write_bytes(output, graph)


class ScaledModel(nn.Module):
    """A model that maps raw features as [batch, look_back, features] to what exact scoring gives."""

    center: torch.Tensor
    scale: torch.Tensor
    limit: torch.Tensor

    def __init__(self, model: StockLSTM, scaling: Mapping[str, list[float]]) -> None:
        super().__init__()
        self.model = model
        self.register_buffer("center", torch.tensor(scaling["center"]))
        self.register_buffer("scale", torch.tensor(scaling["scale"]))
        self.register_buffer("limit", torch.tensor(scaling["limit"]))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        scaled = (features - self.center) / self.scale
        clipped = torch.minimum(torch.maximum(scaled, -self.limit), self.limit)  # ONNX's Clip takes only one limit
        is_blank = features.isnan() | features.isinf()
        x = torch.where(is_blank, torch.zeros_like(clipped), clipped)
        outputs = self.model(x.transpose(0, 1))[0]  # [batch, width], of the last day
        return self.model.objective.predictions(outputs)


def graph_metadata(path: Path) -> dict[str, str]:
    """Return the metadata in an ONNX file, or nothing if it is not one."""
    _require_onnx()
    import onnx
    from google.protobuf.message import DecodeError

    try:
        properties = onnx.load_from_string(read_bytes(path)).metadata_props
    except DecodeError:
        return {}
    return {each.key: each.value for each in properties}


def _require_onnx() -> None:
    try:
        import onnx  # noqa: F401
        import onnxruntime  # noqa: F401
    except ImportError as error:
        raise UserError("ONNX needs the extra stocklstm[onnx]. Run: pip install onnx onnxruntime") from error


def _example_input(model: ScaledModel, look_back: int) -> torch.Tensor:
    """Return noise of each feature's own size, so that little of it is clipped."""
    generator = torch.Generator().manual_seed(0)
    noise = torch.randn(_CHECKED_BATCH, look_back, len(model.center), generator=generator)
    return model.center + model.scale * noise


def _trace(model: ScaledModel, example: torch.Tensor, output_name: str) -> bytes:
    content = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model,
            (example,),
            content,  # type: ignore[arg-type]
            input_names=[_INPUT_NAME],
            output_names=[output_name],
            dynamic_axes={_INPUT_NAME: {0: "batch"}, output_name: {0: "batch"}},
            dynamo=False,  # that exporter unrolls an LSTM, and needs a further package
        )
    return content.getvalue()


def _with_metadata(graph: bytes, metadata: Mapping[str, Any]) -> bytes:
    import onnx

    as_text = {key: value if isinstance(value, str) else json.dumps(value) for key, value in metadata.items()}
    parsed = onnx.load_from_string(graph)
    onnx.helper.set_model_props(parsed, as_text)
    return parsed.SerializeToString()


def _run(graph: bytes, features: torch.Tensor) -> np.ndarray:
    import onnxruntime

    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    return session.run(None, {_INPUT_NAME: features.numpy()})[0]
