"""Watch a program in another process, which may be the user's own Python."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Any

from stocklstm.errors import UserError
from stocklstm.timing.watching.inside import start
from stocklstm.timing.watching.inside.recording import Limit, Record
from stocklstm.timing.watching.inside.script import Program

_SECONDS_TO_END = 5


@dataclass(frozen=True)
class Outcome:
    status: int
    record: Record | None  # None if the process died, or could not start


def find_python(name: str) -> str:
    """A link is not followed: that of a virtual environment leads out of it."""
    found = shutil.which(str(Path(name).expanduser()))
    if found is None:
        fix = 'Give the one that your script runs with, as `python -c "import sys; print(sys.executable)"` shows it.'
        raise UserError(f"--python is {name}, which is no program. {fix}")
    return str(Path(found).absolute())


def watch_in(
    python: str, program: Program, limit: Limit, trial: dict[str, Any] | None = None, output: IO[bytes] | None = None
) -> Outcome:
    """`output` takes what the program prints. Without one, it has our terminal."""
    with tempfile.TemporaryDirectory(prefix="stocklstm-") as folder:
        request = Path(folder, "request.json")
        result = Path(folder, "result.json")
        terms = {"program": asdict(program), "limit": asdict(limit), "trial": trial, "result": str(result)}
        request.write_text(json.dumps(terms), encoding="utf-8")
        keyboard = subprocess.DEVNULL if output else None
        command = [python, start.__file__, str(request)]
        try:
            process = subprocess.Popen(command, stdin=keyboard, stdout=output, stderr=output)
        except OSError as error:
            raise UserError(f"{python}: it cannot be run ({error.strerror}). Give --python another.") from error
        status = _wait(process, survives_ctrl_c=output is None)
        return Outcome(status, json.loads(result.read_bytes()) if result.exists() else None)


def _wait(process: subprocess.Popen[bytes], survives_ctrl_c: bool) -> int:
    """A terminal's Ctrl-C reaches the process too, which then leaves its record. A second one ends both."""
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
    """A signal that was sent to us alone, as by `kill`, has not reached it."""
    try:
        process.wait(_SECONDS_TO_END)
    except subprocess.TimeoutExpired:
        if os.name != "nt":
            process.send_signal(signal.SIGINT)
        process.wait()
