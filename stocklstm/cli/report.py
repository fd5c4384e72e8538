import re
from argparse import ArgumentTypeError
from pathlib import Path
from typing import Any

from stocklstm.cli import Call
from stocklstm.cli.plain_parser import PlainParser
from stocklstm.config.commands import ReportOptions
from stocklstm.config.options import OPTIONS
from stocklstm.research.report import make_report

_PASSED_ON = (
    "data.path",
    "data.cache_dir",
    "data.scoring",
    "model.network",
    "model.kernel",
    "threads",
    "trainer.accelerator",
)


def run(call: Call) -> None:
    parser = PlainParser(call)
    parser.epilog = "A file of predictions needs --data.path, and takes --config and any other data. key too."
    parser.add_argument(
        "run", type=Path, help="a run folder, runs/NAME, a walk-forward folder, or a file of predictions"
    )
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    kinds = dict.fromkeys(("factors", "against"), several | {"metavar": "PATH"}) | {
        key: {"type": int} for key in ("groups", "top")
    }
    kinds |= {
        "costs": several | {"type": _numbers},
        "importance": {"nargs": "?", "const": True, "default": False, "type": _flag},
    }
    for key, declared in ReportOptions.declared().items():
        parser.add_argument(f"--{key}", help=declared.meaning, **kinds.get(key, {}))
    for key in _PASSED_ON:
        parser.add_argument(
            f"--{key}", action="append", help=OPTIONS[key].meaning.partition(" Default:")[0], metavar="VALUE"
        )
    known, others = parser.parse_known_args(call.args)
    if unknown := [word for word in others if word.startswith("-") and not word.startswith(("--data.", "--config"))]:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    values = vars(known)
    args = others + [f"--{key}={value}" for key in _PASSED_ON for value in values.pop(key) or []]
    values["costs"] = [cost for costs in values["costs"] for cost in costs]
    make_report(values.pop("run"), args, ReportOptions(**values))


def _numbers(word: str) -> list[float]:
    """Also a list as a config takes it, such as [5,10]."""
    try:
        return [float(number) for number in re.findall(r"[^\s,\[\]]+", word)]
    except ValueError:
        raise ArgumentTypeError(f"{word!r} is no number of basis points") from None


def _flag(word: str) -> bool:
    if word.lower() not in ("true", "false"):
        raise ArgumentTypeError(f"{word!r} is not true or false")
    return word.lower() == "true"
