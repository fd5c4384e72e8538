"""The commands `validate` and `test`."""

from stocklstm.cli import Call
from stocklstm.config.parsing import parse_settings
from stocklstm.training.evaluate import evaluate


def run(call: Call) -> None:
    period = "val" if call.command == "validate" else "test"
    evaluate(parse_settings(call.command, call.args), period)
