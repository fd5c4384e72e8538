"""Run a script, a module or a notebook as Python would. Nothing here may import torch or NumPy before it does."""

from __future__ import annotations

import builtins
import importlib.util
import os
import runpy
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType, TracebackType

from stocklstm.watching.inside.notebook import compile_cells
from stocklstm.watching.inside.sampler import PACKAGE


@dataclass(frozen=True)
class Program:
    """A script, a module or a notebook, with its arguments."""

    name: str  # a module's, or a file's path as the user typed it, since the script sees it as `sys.argv[0]`
    args: Sequence[str] = ()
    is_module: bool = False

    @property
    def is_notebook(self) -> bool:
        return not self.is_module and self.name.lower().endswith(".ipynb")


def run_program(program: Program, watcher: AbstractContextManager[object]) -> int:
    """Run a program under `watcher`, and return the exit status that Python would."""
    with _as_main_program(program) as main:
        try:
            with watcher:
                earlier_threads = set(threading.enumerate())
                _execute(program, main)
                _wait_for_threads(earlier_threads)
        except SystemExit as request:
            return _exit_status(request)
        except BaseException as error:
            _print_traceback(error)
            return 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _execute(program: Program, main: ModuleType) -> None:
    if program.is_module:
        _require_module(program.name)
        runpy.run_module(program.name, run_name="__main__", alter_sys=True)
        return
    path = Path(program.name).absolute()
    if program.is_notebook:
        os.environ.setdefault("MPLBACKEND", "Agg")  # in a notebook, `plt.show()` opens no window and does not wait
        vars(main).update(display=print)
        codes = compile_cells(path)
    else:
        vars(main).update(__file__=str(path))
        codes = [compile(path.read_bytes(), path, "exec", dont_inherit=True)]
    for code in codes:
        exec(code, vars(main))


def _require_module(name: str) -> None:
    """Exit if the module cannot be found. As in Python, each package on the way is imported to find the next part."""
    parts = name.split(".")
    for count in range(1, len(parts) + 1):
        if not importlib.util.find_spec(".".join(parts[:count])):
            sys.exit(f"error: {name}: no such module. Run this in the folder where `python -m {name}` works.")


def _wait_for_threads(earlier: set[threading.Thread]) -> None:
    """Wait for the script's threads, as Python does, since one may be training. An idle pool's would never end."""
    for thread in set(threading.enumerate()) - earlier:
        is_pools = thread.name.startswith("ThreadPoolExecutor") or type(thread).__module__.startswith("concurrent")
        if not thread.daemon and not is_pools:
            thread.join()


@contextmanager
def _as_main_program(program: Program) -> Iterator[ModuleType]:
    """Give the program the `__main__`, `sys.argv` and `sys.path` that Python would, and take them back afterwards."""
    module = ModuleType("__main__")
    vars(module).update(__builtins__=builtins)
    usual_main = sys.modules["__main__"]
    usual_argv = sys.argv
    usual_path = sys.path.copy()
    usual_stdout = sys.stdout  # a script may send its output to a file, and our table must not follow it there

    sys.modules["__main__"] = module
    sys.argv = [program.name, *program.args]
    sys.path[:1] = [str(Path.cwd() if program.is_module else Path(program.name).resolve().parent)]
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
    """Print a traceback as Python would, without the frames of this package."""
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
