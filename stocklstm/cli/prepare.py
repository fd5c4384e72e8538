import json
import sys
from contextlib import redirect_stdout

from stocklstm import console
from stocklstm.cli import Call
from stocklstm.config.parser import Config
from stocklstm.data.overview import data_facts, show_data
from stocklstm.training.assembly import load_data


def run(call: Call) -> None:
    config = Config(call.args, call.command)
    with redirect_stdout(sys.stderr if config["json"] else sys.stdout):
        samples = load_data(config).samples
        samples.require_for_training()
        facts = data_facts(samples)
        show_data(samples, facts)
        console.say(f"{'Parquet':<11}{facts['parquet']} (fingerprint {facts['fingerprint']})")
    if config["json"]:
        print(json.dumps(facts, indent=2))
