"""The list of commands, and the parser for those that take no config."""

import argparse
from typing import NoReturn

from stocklstm.common.errors import UserError

# Each command's line in the help.
COMMANDS = {
    "fit": "train, or resume with --ckpt_path=last",
    "validate": "score a checkpoint on the validation period",
    "test": "score a checkpoint on the test period",
    "predict": "write predictions for every window of a file",
    "prepare": "convert a file to Parquet, and tell what was read, repaired and left out",
    "features": "measure how well each feature ranks stocks, before the test and without training",
    "sample": "write synthetic data",
    "doctor": "find out by experiment why training is slow here",
    "watch": "run your own PyTorch script, and name the lines that make it slow",
    "compare": "explain the gap between runs, watched scripts or doctor results",
    "report": "evaluate a run against baselines, in one HTML page",
    "walk-forward": "refit period by period, and report the joined predictions",
    "sweep": "search config keys by grid or with Optuna",
    "import": "turn the state_dict of your own LSTM into a run",
    "export": "write a run's model for ONNX or plain PyTorch",
}
_LISTED = "\n".join(f"  {name:<14}{line}" for name, line in COMMANDS.items())
HELP = f"""usage: stocklstm COMMAND [options]

Train LSTMs on stock data fast, and see where the time goes.

{_LISTED}

Try it on synthetic data:  stocklstm fit --config configs/v100.yaml
Then on your own:          stocklstm fit --config configs/v100.yaml --data.path=FILE
A command's options:       stocklstm COMMAND --help"""


class PlainParser(argparse.ArgumentParser):
    """A parser for a command that takes no config. It raises `UserError` where argparse would exit."""

    def __init__(self, command: str) -> None:
        super().__init__(f"stocklstm {command}", description=COMMANDS[command], allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. `{self.prog} --help` lists the options.")
