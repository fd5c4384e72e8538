import json
import sys
from contextlib import redirect_stdout

from stocklstm import console
from stocklstm.cli import Call
from stocklstm.config.commands import PrepareOptions
from stocklstm.config.parsing import parse_settings
from stocklstm.data.overview import data_facts, show_data
from stocklstm.data.windows.samples import Samples


def run(call: Call) -> None:
    settings = parse_settings(call.command, call.args)
    as_json = settings.own_options(PrepareOptions).json
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        samples = Samples(settings.data.with_absolute_paths())
        samples.require_for_training()
        facts = data_facts(samples)
        show_data(samples, facts)
        console.path_item("Parquet", f"{facts['parquet']} (fingerprint {facts['fingerprint']})")
    if as_json:
        print(json.dumps(facts, indent=2))
