"""Watch a program in another process, which may be the user's own Python."""

import json
import shutil
import signal
import subprocess
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any

from stocklstm.common import console
from stocklstm.common.errors import UserError
from stocklstm.watching.inside import launch
from stocklstm.watching.inside.recording import Limit, Record
from stocklstm.watching.inside.script import Program

_SECONDS_TO_END = 5


def find_python(name: str) -> str:
    """Return the path of the user's Python. A link is not followed: that of a virtual environment leads out of it."""
    found = shutil.which(str(Path(name).expanduser()))
    if found is None:
        fix = 'Give the one that your script runs with, as `python -c "import sys; print(sys.executable)"` shows it.'
        raise UserError(f"--python is {name}, which is no program. {fix}")
    return str(Path(found).absolute())


def watch_in(
    python: str, program: Program, limit: Limit, trial: dict[str, Any] | None = None, output: IO[bytes] | None = None
) -> tuple[int, Record | None]:
    """Watch a program under `python`, and return its exit status and its record, which is None if the process died.

    `output` takes what the program prints. Without one, it has our terminal.
    """
    with tempfile.TemporaryDirectory(prefix="stocklstm-") as folder:
        request = Path(folder, "request.json")
        result = Path(folder, "result.json")
        terms = {"program": asdict(program), "limit": asdict(limit), "trial": trial, "result": str(result)}
        request.write_text(json.dumps(terms), encoding="utf-8")
        keyboard = subprocess.DEVNULL if output else None
        command = [python, launch.__file__, str(request)]
        try:
            process = subprocess.Popen(command, stdin=keyboard, stdout=output, stderr=output)
        except OSError as error:
            raise UserError(f"{python}: it cannot be run ({error.strerror}). Give --python another.") from error
        status = _wait(process, survives_ctrl_c=output is None)
        return status, json.loads(result.read_bytes()) if result.exists() else None


def _wait(process: subprocess.Popen[bytes], survives_ctrl_c: bool) -> int:
    """Wait for the process, and return its status as a shell would.

    A terminal's Ctrl-C reaches the process too, which then leaves its record. A second one ends both.
    """
    try:
        try:
            process.wait()
        except KeyboardInterrupt:
            if not survives_ctrl_c:
                raise
            _pass_on_ctrl_c(process)
    finally:
        process.kill()
    return process.returncode if process.returncode >= 0 else 128 - process.returncode


def _pass_on_ctrl_c(process: subprocess.Popen[bytes]) -> None:
    """Interrupt the process, unless it ends soon.

    A signal that was sent to us alone, as by `kill`, has not reached it.
    """
    try:
        process.wait(_SECONDS_TO_END)
    except subprocess.TimeoutExpired:
        if not console.IS_WINDOWS:
            process.send_signal(signal.SIGINT)
        process.wait()
