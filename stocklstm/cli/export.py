from pathlib import Path

from stocklstm.cli import Call
from stocklstm.cli.plain_parser import PlainParser
from stocklstm.config.assignments import Source
from stocklstm.config.settings import Settings
from stocklstm.exchange.exporting import export


def run(call: Call) -> None:
    parser = PlainParser(call)
    parser.add_argument("run", help="a run folder, runs/NAME for its newest version, or a .ckpt file")
    parser.add_argument(
        "--output", type=Path, default=Path("model.onnx"), help="a .onnx or .pth file; default: %(default)s"
    )
    parser.add_argument("--model.network", dest="network", metavar="CLASS", help="your own class, if the run has one")
    parser.add_argument("--overwrite", action="store_true", help="replace a file that is no earlier export")
    args = parser.parse_args(call.args)
    settings = Settings.of(call.command)
    if args.network:
        settings = settings.with_values({"model.network": args.network}, Source.COMMAND_LINE)
    export(args.run, args.output.expanduser(), settings, args.overwrite)
