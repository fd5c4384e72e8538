"""`stocklstm export`: a run's model for ONNX Runtime, or for plain PyTorch."""

import io
import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from stocklstm import console
from stocklstm.config.settings import Settings
from stocklstm.data.table import FEATURE_FILE
from stocklstm.data.windows.scaling import Scaler
from stocklstm.errors import UserError
from stocklstm.model.module import StockLSTM
from stocklstm.run_store.checkpoints import StoredCheckpoint, checkpoint_at
from stocklstm.run_store.folds import is_study
from stocklstm.storage import read_bytes, write_bytes, write_json
from stocklstm.training import inheritance
from stocklstm.training.assembly import load_weights


class ScaledModel(nn.Module):
    """Raw features as [batch, look_back, features] to what exact scoring gives."""

    def __init__(self, model: StockLSTM, scaler: Scaler) -> None:
        super().__init__()
        self.model = model
        for name, values in _scaling(scaler).items():
            self.register_buffer(name, torch.tensor(values))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        scaled = torch.minimum(torch.maximum((features - self.center) / self.scale, -self.limit), self.limit)  # type: ignore
        x = torch.where(features.isnan() | features.isinf(), torch.zeros_like(scaled), scaled)
        return self.model.task.predictions(self.model(x.transpose(0, 1))[0])


def export(run: str, output: Path, config: Settings, overwrite: bool) -> None:
    writers = {".onnx": _write_onnx, ".pth": _write_plain, ".pt": _write_plain}
    if output.suffix.lower() not in writers:
        raise UserError(f"--output is {str(output)!r}. Give a name that ends in .onnx or .pth.")
    is_ours = output.with_name(f"{output.name}.json").exists() or (
        output.is_file() and b"look_back" in read_bytes(output)
    )
    if output.exists() and not is_ours and not overwrite:
        raise UserError(f"{output}: it exists, and is no earlier export. Choose another --output, or pass --overwrite.")
    if is_study(Path(run).expanduser()):
        raise UserError(f"{run}: it holds several models. Give one of the runs inside it.")
    saved = checkpoint_at(Path(run))
    config = inheritance.for_scoring(config, saved)
    fitted = saved.fitted
    options: dict[str, Any] = config.model.as_dict() | {"kernel": "torch", "layout": "dense"}
    sizes: dict[str, Any] = {"num_features": len(fitted.scaler.features), "num_classes": len(fitted.classes) or 1}
    sizes["longest_sequence"] = config["data.look_back"]
    model = StockLSTM(**options, **sizes, look_back=config["data.look_back"], target_scale=fitted.target_scale)
    load_weights(model, saved)
    facts = _facts(saved, config)
    writers[output.suffix.lower()](model.eval(), fitted.scaler, facts, output)
    console.item("Input", facts["input"])
    console.item("Output", facts["output"])
    if config["data.scoring"] == "shared":
        console.item(
            "Note", "It scores exact windows, as `predict --data.scoring=exact` does. The run's default is shared."
        )
    console.say(f"{'Saved':<11}{output}")


def _scaling(scaler: Scaler) -> dict[str, list[float]]:
    """A feature that is ranked within the date passes unchanged, since one window cannot rank itself."""
    scaled = [
        bool(scaler.center) and (scaler.method != "rank" or name in scaler.market_wide) for name in scaler.features
    ]
    unchanged = (0.0, 1.0, float(np.finfo(np.float32).max))
    rows = [(scaler.center[i], scaler.scale[i], scaler.limit) if each else unchanged for i, each in enumerate(scaled)]
    return dict(zip(("center", "scale", "limit"), map(list, zip(*rows, strict=True)), strict=True))


def _facts(saved: StoredCheckpoint, config: Settings) -> dict[str, Any]:
    fitted, look_back = saved.fitted, config["data.look_back"]
    scaler = fitted.scaler
    given = f"float32 [batch, {look_back}, {len(scaler.features)}], oldest row first, NaN for a blank: "
    if scaler.method == "rank":
        given += (
            "each feature's rank among all of that date's stocks, which needs the whole market. Give "
            "((2 * rank - 1) / stocks - 1) * sqrt(3), with ranks from 1 and ties averaged."
        )
        given += f" Give these raw: {', '.join(scaler.market_wide)}." if scaler.market_wide else ""
    else:
        given += "the raw features."
    if fitted.kind != FEATURE_FILE:
        given += " Built-in features are in the table.parquet of `stocklstm prepare`, run on the whole market."
    taken = f"[batch, {len(fitted.classes)}]: the probabilities of the classes {fitted.classes}."
    taken = taken if fitted.classes else f"[batch, 1]: the predicted {config['data.target']}."
    facts = {"features": scaler.features, "classes": fitted.classes, "look_back": look_back, "scaling": scaler.method}
    return facts | {"target": config["data.target"], "horizon": fitted.horizon, "input": given, "output": taken}


def _write_onnx(model: StockLSTM, scaler: Scaler, facts: dict[str, Any], output: Path) -> None:
    try:
        import onnx
        import onnxruntime
    except ImportError as error:
        raise UserError("ONNX needs the extra stocklstm[onnx]. Run: pip install onnx onnxruntime") from error
    whole, content = ScaledModel(model, scaler).eval(), io.BytesIO()
    noise = torch.randn(5, facts["look_back"], len(scaler.features), generator=torch.Generator().manual_seed(0))
    example, name = whole.center + whole.scale * noise, "probabilities" if facts["classes"] else "prediction"  # type: ignore
    axes = {each: {0: "batch"} for each in ("features", name)}
    try:
        with warnings.catch_warnings(action="ignore"):
            # The tracing exporter, since the newer one unrolls an LSTM and needs a further package.
            torch.onnx.export(
                whole,
                (example[:2],),
                content,  # type: ignore[arg-type]
                input_names=["features"],
                output_names=[name],
                dynamic_axes=axes,
                dynamo=False,
            )
        graph = onnx.load_from_string(content.getvalue())
        onnx.helper.set_model_props(
            graph, {key: value if isinstance(value, str) else json.dumps(value) for key, value in facts.items()}
        )
        session = onnxruntime.InferenceSession(graph.SerializeToString(), providers=["CPUExecutionProvider"])
        found = session.run(None, {"features": example.numpy()})[0]
    except Exception as error:  # a network of the user's own may use anything
        raise UserError(f"ONNX cannot express this network: {str(error)[:300]}. Use `stocklstm predict`.") from error
    if not np.allclose(found, whole(example).detach(), atol=1e-4):
        raise UserError("In ONNX this network gives other results on another batch size. Use `stocklstm predict`.")
    write_bytes(output, graph.SerializeToString())


def _write_plain(model: StockLSTM, scaler: Scaler, facts: dict[str, Any], output: Path) -> None:
    kind, features = model.network.attribute, len(scaler.features)
    if not isinstance(network := getattr(model, kind), nn.RNNBase) or kind not in ("lstm", "gru"):
        raise UserError(f"{output}: only an LSTM or a GRU has a plain form. Give a name that ends in .onnx.")
    weights, content = {name: values.clone() for name, values in model.state_dict().items()}, io.BytesIO()
    weights[f"{kind}.weight_ih_l0"] = weights[f"{kind}.weight_ih_l0"][:, :features].clone()  # without the padding
    for part in ("weight", "bias"):
        weights[f"head.{len(model.head) - 1}.{part}"] *= 1 if facts["classes"] else model.hparams["target_scale"]
    torch.save(weights, content)
    write_bytes(output, content.getvalue())
    write_json(beside := output.with_name(f"{output.name}.json"), facts | _scaling(scaler))
    layers = [
        f"nn.Linear({each.in_features}, {each.out_features})"
        if isinstance(each, nn.Linear)
        else f"nn.{type(each).__name__}()"
        for each in model.head
    ]
    console.say(f"""import json, torch
from torch import nn

{kind} = nn.{kind.upper()}({features}, {network.hidden_size}, {network.num_layers}, batch_first=True)
head = nn.Sequential({", ".join(layers)})
nn.ModuleDict({{"{kind}": {kind}, "head": head}}).load_state_dict(torch.load({str(output)!r}, weights_only=True))
facts = json.load(open({str(beside)!r}, encoding="utf-8"))  # also the features' names
center, scale, limit = (torch.tensor(facts[key]) for key in ("center", "scale", "limit"))

def predict(x):
    x = ((x - center) / scale).clamp(-limit, limit).where(x.isfinite(), 0)
    return head({kind}(x)[0][:, -1]){".softmax(1)" if facts["classes"] else ""}
""")
