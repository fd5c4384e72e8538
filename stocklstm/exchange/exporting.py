"""`stocklstm export`: a run's model for ONNX Runtime, or for plain PyTorch."""

from pathlib import Path

from stocklstm import console
from stocklstm.config.settings import Settings
from stocklstm.errors import UserError
from stocklstm.exchange.exportable import load_exportable
from stocklstm.exchange.to_onnx import is_exported_graph, write_onnx
from stocklstm.exchange.to_pytorch import exported_metadata, is_exported_weights, metadata_file, write_pytorch
from stocklstm.run_store.checkpoints import checkpoint_at
from stocklstm.run_store.folds import is_study
from stocklstm.training import inheritance

_WRITERS = {".onnx": write_onnx, ".pth": write_pytorch, ".pt": write_pytorch}


def export(run: str, output: Path, settings: Settings, overwrite: bool) -> None:
    write = _WRITERS.get(output.suffix.lower())
    if write is None:
        raise UserError(f"--output is {str(output)!r}. Give a name that ends in .onnx or .pth.")
    if not overwrite:
        _refuse_to_replace_others_files(output)
    if is_study(Path(run).expanduser()):
        raise UserError(f"{run}: it holds several models. Give one of the runs inside it.")

    saved = checkpoint_at(Path(run))
    settings = inheritance.for_scoring(settings, saved)
    exportable = load_exportable(settings, saved)
    write(exportable, output)

    console.item("Input", exportable.input_description())
    console.item("Output", exportable.output_words.predictions)
    if settings.data.scoring == "shared":
        note = "It scores exact windows, as `predict --data.scoring=exact` does. The run's default is shared."
        console.item("Note", note)
    console.path_item("Saved", output)


def _refuse_to_replace_others_files(output: Path) -> None:
    fix = "Choose another --output, or pass --overwrite."
    is_onnx = output.suffix.lower() == ".onnx"
    is_ours = is_exported_graph if is_onnx else is_exported_weights
    if output.exists() and not is_ours(output):
        raise UserError(f"{output}: it exists, and is no earlier export. {fix}")
    beside = metadata_file(output)
    if not is_onnx and beside.exists() and not exported_metadata(output):
        raise UserError(f"{beside}: it exists, and is of no earlier export. {fix}")
