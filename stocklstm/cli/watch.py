"""Run a script as `python SCRIPT` would. Nothing here may import torch or NumPy before the script does."""

import builtins
import signal
import sys
from argparse import REMAINDER
from pathlib import Path
from types import ModuleType, TracebackType

from stocklstm import console
from stocklstm.cli import Call
from stocklstm.cli.plain_parser import PlainParser
from stocklstm.errors import UserError
from stocklstm.storage import read_bytes, write_json, writing
from stocklstm.timing.watching.sampler import PACKAGE
from stocklstm.timing.watching.watcher import watch


def run(call: Call) -> int:
    parser = PlainParser(call)
    parser.add_argument("--steps", type=int, help="stop after this many optimizer steps")
    parser.add_argument("--output", type=Path, help="the folder for summary.json; default: runs/watch-SCRIPT/version_N")
    parser.add_argument("script", type=Path, help="a Python file that trains with PyTorch")
    parser.add_argument("args", nargs=REMAINDER, help="the script's own arguments")
    options = parser.parse_args(call.args)
    script, watcher = options.script.absolute(), watch(options.steps, report=False)
    if not script.is_file() or script.suffix == ".ipynb":
        fix = "Give a .py file, without `python` before it. In a notebook, use `with stocklstm.watch():`."
        raise UserError(f"{options.script}: no such script. {fix}")
    folder = (options.output or Path("runs", f"watch-{script.stem}")).expanduser().absolute()
    if (folder / "config.yaml").exists() and (folder / "checkpoints").exists():
        raise UserError(f"{folder}: it holds a run, whose summary.json would be lost. Give another --output.")
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    source, module = read_bytes(script), ModuleType("__main__")
    vars(module).update(__file__=str(script), __builtins__=builtins)
    before = sys.argv, sys.path[:], sys.modules["__main__"], sys.stdout
    sys.argv = call.args[len(call.args) - len(options.args) - 1 :]
    sys.path[:1], sys.modules["__main__"], status = [str(script.resolve().parent)], module, 0
    try:
        with watcher:
            exec(compile(source, script, "exec", dont_inherit=True), vars(module))
    except BaseException as error:
        status = _ended_by(error)
    sys.argv, sys.path[:], sys.modules["__main__"], sys.stdout = before

    from stocklstm.run_store.run import new_run

    folder = folder if options.output else new_run(folder).folder
    write_json(folder / "summary.json", watcher.summary())
    console.say(f"\n{watcher.text()}\n{'Saved':<11}{folder}")
    return status


def _ended_by(error: BaseException) -> int:
    """Say what Python would, and return its exit status."""
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            return error.code or 0
        print(error.code, file=sys.stderr)
        return 1
    frames, entry = [], error.__traceback__
    while entry:
        frames += [] if entry.tb_frame.f_code.co_filename.startswith(PACKAGE) else [entry]
        entry = entry.tb_next
    for each in reversed(frames):
        entry = TracebackType(entry, each.tb_frame, each.tb_lasti, each.tb_lineno)
    sys.excepthook(type(error), error.with_traceback(entry), entry)
    return 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
