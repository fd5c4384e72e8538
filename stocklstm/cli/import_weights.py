from pathlib import Path

from stocklstm.cli import Call
from stocklstm.config.parser import Config
from stocklstm.errors import UserError
from stocklstm.exchange.importing import import_weights


def run(call: Call) -> None:
    """The weights are the first word that is neither an option nor an option's value."""
    for place, (before, word) in enumerate(zip(["", *call.args], call.args, strict=False)):
        if not word.startswith("-") and (not before.startswith("-") or "=" in before):
            import_weights(Path(word).expanduser(), Config(call.args[:place] + call.args[place + 1 :], "import"))
            return
    raise UserError("No weights were given. Write: stocklstm import WEIGHTS.pth --config original --data.path=FILE")
