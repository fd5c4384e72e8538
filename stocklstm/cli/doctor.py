from stocklstm.cli import Call
from stocklstm.config.parser import Config
from stocklstm.doctor.examine import examine


def run(call: Call) -> None:
    examine(Config(call.args, call.command))
