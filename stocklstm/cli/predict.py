from stocklstm.cli import Call
from stocklstm.config.parsing import parse_settings
from stocklstm.training.predict import write_predictions


def run(call: Call) -> None:
    write_predictions(parse_settings(call.command, call.args))
