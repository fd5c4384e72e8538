from pathlib import Path

from stocklstm import console
from stocklstm.cli import Call
from stocklstm.cli.plain_parser import PlainParser
from stocklstm.data.synthetic.files import SAMPLE_LAYOUTS, write_members, write_sample
from stocklstm.data.synthetic.market import Market
from stocklstm.errors import UserError


def run(call: Call) -> None:
    parser = PlainParser(call)
    parser.add_argument("out", type=Path, help="a .csv, .csv.gz or .parquet file")
    parser.add_argument("--layout", choices=SAMPLE_LAYOUTS, default="features", help="a feature file, or a CRSP export")
    parser.add_argument("--stocks", type=int, default=Market.stocks, help="default: %(default)s")
    parser.add_argument("--days", type=int, default=Market.days, help="market days; default: %(default)s")
    parser.add_argument("--lifetime", type=int, help="mean days that a stock is listed; default: most of them")
    parser.add_argument("--signal", type=float, default=Market.signal, help="0 is no signal; default: %(default)s")
    parser.add_argument("--seed", type=int, default=Market.seed, help="default: %(default)s")
    parser.add_argument("--members", type=Path, help="also write a synthetic index's spells, for data.universe")
    parser.add_argument("--overwrite", action="store_true", help="replace the file if it exists")
    args = parser.parse_args(call.args)
    for path in (args.out, args.members):
        if path and path.exists() and not args.overwrite:
            raise UserError(f"{path}: it exists. Choose another name, or pass --overwrite.")
    market = Market(args.stocks, args.days, args.seed, args.signal, args.lifetime)
    rows = write_sample(args.out, market, args.layout)
    if args.members:
        write_members(args.members, market)
    console.say(f"{args.out}: {rows:,} rows of synthetic data for {args.stocks:,} stocks ({args.layout} layout).")
