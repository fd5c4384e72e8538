"""Run a script as `python SCRIPT` would. Nothing here may import torch or NumPy before the script does."""

import builtins
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType, TracebackType

from stocklstm.errors import UserError
from stocklstm.storage import read_bytes
from stocklstm.timing.watching.sampler import PACKAGE
from stocklstm.timing.watching.watcher import Watcher


def require_script(script: str) -> None:
    """For a caller that has something to prepare, such as a folder, and should not do so for a mistyped name."""
    path = Path(script)
    if not path.is_file() or path.suffix == ".ipynb":
        fix = "Give a .py file, without `python` before it. In a notebook, use `with stocklstm.watch():`."
        raise UserError(f"{script}: no such script. {fix}")


def run_script(script: str, args: Sequence[str], watcher: Watcher) -> int:
    """Run the script under `watcher`, and return the exit status that Python would.

    `script` is the path as the user typed it, since the script sees it as `sys.argv[0]`. However the script ends,
    `watcher` has its summary afterwards.
    """
    require_script(script)
    path = Path(script).absolute()
    source = read_bytes(path)
    with _as_main_program(path, [script, *args]) as module:
        try:
            with watcher:
                exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        except SystemExit as request:
            return _exit_status(request)
        except BaseException as error:
            _print_traceback(error)
            return 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    return 0


@contextmanager
def _as_main_program(path: Path, argv: list[str]) -> Iterator[ModuleType]:
    """Give the script the `__main__`, `sys.argv` and `sys.path` that Python would, and take them back afterwards."""
    module = ModuleType("__main__")
    vars(module).update(__file__=str(path), __builtins__=builtins)
    usual_main = sys.modules["__main__"]
    usual_argv = sys.argv
    usual_path = sys.path.copy()
    usual_stdout = sys.stdout  # a script may send its output to a file, and our table must not follow it there

    sys.modules["__main__"] = module
    sys.argv = argv
    sys.path[:1] = [str(path.resolve().parent)]
    try:
        yield module
    finally:
        sys.modules["__main__"] = usual_main
        sys.argv = usual_argv
        sys.path[:] = usual_path
        sys.stdout = usual_stdout


def _exit_status(request: SystemExit) -> int:
    if request.code is None:
        return 0
    if isinstance(request.code, int):
        return request.code
    print(request.code, file=sys.stderr)  # as in sys.exit("no data")
    return 1


def _print_traceback(error: BaseException) -> None:
    """As Python would, without the frames of this package."""
    traceback = _without_our_frames(error.__traceback__)
    sys.excepthook(type(error), error.with_traceback(traceback), traceback)


def _without_our_frames(traceback: TracebackType | None) -> TracebackType | None:
    kept = []
    while traceback:
        if not traceback.tb_frame.f_code.co_filename.startswith(PACKAGE):
            kept.append(traceback)
        traceback = traceback.tb_next
    # A traceback is a linked list, so it is rebuilt from its innermost entry.
    rebuilt = None
    for entry in reversed(kept):
        rebuilt = TracebackType(rebuilt, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return rebuilt
