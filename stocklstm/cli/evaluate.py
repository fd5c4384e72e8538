from stocklstm.cli import Call
from stocklstm.config.parser import Config
from stocklstm.training.evaluate import evaluate


def run(call: Call) -> None:
    evaluate(Config(call.args, call.command), "val" if call.command == "validate" else "test")
