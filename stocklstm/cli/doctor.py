from stocklstm.cli import Call
from stocklstm.config.parsing import parse_settings
from stocklstm.doctor.examine import examine


def run(call: Call) -> None:
    examine(parse_settings(call.command, call.args))
