import json
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass

from stocklstm import console
from stocklstm.cli import Call
from stocklstm.data.overview import data_facts, show_data
from stocklstm.training.assembly import make_data
from stocklstm.training.config import Config


@dataclass(frozen=True)
class PrepareOptions:
    """What `prepare` prints.

    Args:
        json: Print the facts as JSON, and nothing else, on standard output.
    """

    json: bool = False


def run(call: Call) -> None:
    args = ["--json=true" if word == "--json" else word for word in call.args]
    as_json = any(word.lower() == "--json=true" for word in args)
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        samples = make_data(Config(args, call.command, PrepareOptions)).samples
        samples.require_for_training()
        facts = data_facts(samples)
        show_data(samples, facts)
        console.say(f"{'Parquet':<11}{facts['parquet']} (fingerprint {facts['fingerprint']})")
    if as_json:
        print(json.dumps(facts, indent=2))
