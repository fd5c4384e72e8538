from pathlib import Path

from stocklstm import console
from stocklstm.cli import Call
from stocklstm.config.parsing import parse_command_line
from stocklstm.config.settings import Settings
from stocklstm.config.value_types import spelled, untyped
from stocklstm.errors import UserError
from stocklstm.report.command import make_report


def run(call: Call) -> None:
    settings, subject = parse_command_line(call.command, call.args)
    if subject is None:
        raise UserError("No run was given. Name it before any list: stocklstm report runs/NAME --costs 5 10")
    has_keys = subject.startswith("{") and not Path(subject).exists()
    make_report(untyped(spelled(subject)) if has_keys else subject, _without_output_of_predict(settings))


def _without_output_of_predict(settings: Settings) -> Settings:
    """In a shared config, an `output` that names a table is meant for `predict`. A report's output is a folder."""
    config = settings.origin_of("output").file
    if config and Path(settings["output"] or "").suffix.lower() in (".parquet", ".csv"):
        console.warn(f"{config}: `stocklstm report` does not use an output that names a file.")
        return settings.without(["output"])
    return settings
