from pathlib import Path

from stocklstm import console
from stocklstm.cli import Call
from stocklstm.config.assigning import CONFIG
from stocklstm.config.assignments import Source
from stocklstm.config.help import USED_BY_REPORT
from stocklstm.config.parsing import parse_command_line
from stocklstm.config.settings import Settings
from stocklstm.errors import UserError
from stocklstm.report.command import make_report


def run(call: Call) -> None:
    settings, subject = parse_command_line(call.command, call.args)
    if subject is None:
        raise UserError("No run was given. Name it before any list: stocklstm report runs/NAME --costs 5 10")
    _refuse_unused_options(settings)
    make_report(Path(subject), _without_output_of_predict(settings))


def _refuse_unused_options(settings: Settings) -> None:
    """A config may hold other commands' keys, since it is shared. One that is typed here is a mistake."""
    used = {CONFIG, "data", *USED_BY_REPORT, *settings.own.declared(), *settings.data.declared()}
    for each in settings.assignments:
        if each.origin.source is Source.COMMAND_LINE and each.key not in used:
            raise UserError(f"`stocklstm report` does not use --{each.key}. Remove it; --help lists its options.")


def _without_output_of_predict(settings: Settings) -> Settings:
    """In a shared config, an `output` that names a table is meant for `predict`. A report's output is a folder."""
    config = settings.origin_of("output").file
    if config and Path(settings["output"] or "").suffix.lower() in (".parquet", ".csv"):
        console.warn(f"{config}: `stocklstm report` does not use an output that names a file.")
        return settings.without(["output"])
    return settings
