from pathlib import Path

from stocklstm.cli import Call
from stocklstm.cli.plain_parser import PlainParser
from stocklstm.config.options import OPTIONS
from stocklstm.research.report import report

_PASSED_ON = ("data.path", "data.cache_dir", "data.scoring", "model.kernel", "threads", "trainer.accelerator")


def run(call: Call) -> None:
    parser = PlainParser(call)
    parser.add_argument("run", type=Path, help="a run folder, or runs/NAME for its newest version")
    for key in _PASSED_ON:
        parser.add_argument(f"--{key}", help=OPTIONS[key].meaning.partition(" Default:")[0], metavar="VALUE")
    args = vars(parser.parse_args(call.args))
    report(args["run"], [f"--{key}={args[key]}" for key in _PASSED_ON if args[key]])
