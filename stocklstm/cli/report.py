from pathlib import Path

from stocklstm.cli import Call
from stocklstm.cli.plain_parser import PlainParser
from stocklstm.research.report import report

_PASSED_ON = {
    "data.path": "where the run's data is now, if it has moved",
    "data.cache_dir": "where its Parquet table goes",
    "data.scoring": "exact or shared; default: as the run was validated",
    "model.kernel": "auto, fused or torch",
    "threads": "CPU threads; default: the cores that this process may use",
    "trainer.accelerator": "auto, cpu, cuda or mps",
}


def run(call: Call) -> None:
    parser = PlainParser(call)
    parser.add_argument("run", type=Path, help="a run folder, or runs/NAME for its newest version")
    for key, meaning in _PASSED_ON.items():
        parser.add_argument(f"--{key}", help=meaning, metavar="VALUE")
    args = vars(parser.parse_args(call.args))
    report(args["run"], [f"--{key}={args[key]}" for key in _PASSED_ON if args[key]])
