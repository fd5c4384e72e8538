from pathlib import Path

from stocklstm.cli import Call
from stocklstm.config.parsing import parse_command_line
from stocklstm.errors import UserError
from stocklstm.exchange.importing import import_weights


def run(call: Call) -> None:
    settings, weights = parse_command_line(call.command, call.args)
    if weights is None:
        raise UserError("No weights were given. Write: stocklstm import WEIGHTS.pth --config original --data.path=FILE")
    import_weights(Path(weights).expanduser(), settings)
