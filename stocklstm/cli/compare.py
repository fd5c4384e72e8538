from pathlib import Path

from stocklstm.cli import Call
from stocklstm.cli.plain_parser import PlainParser
from stocklstm.doctor.compare import compare


def run(call: Call) -> None:
    parser = PlainParser(call)
    parser.add_argument("first", metavar="A", help="the folder or JSON file of a run, a doctor, `watch` or a StepTimer")
    parser.add_argument("others", metavar="B", nargs="+", help="more of the same, from any machine")
    parser.add_argument("--output", type=Path, default=Path("compare.png"), help="the chart; default: %(default)s")
    args = parser.parse_args(call.args)
    compare([args.first, *args.others], args.output)
