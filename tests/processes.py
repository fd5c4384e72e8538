"""Start and stop another process as a user would, on any system."""

import json
import os
import shlex
import signal
import subprocess
import sys

IS_WINDOWS = os.name == "nt"
# On Windows, Ctrl-C goes to a whole console, so a process that is to get one needs a console of its own.
OWN_CONSOLE = {"creationflags": subprocess.CREATE_NO_WINDOW} if IS_WINDOWS else {}
KILLED = 1 if IS_WINDOWS else -9  # the exit status after `process.kill()`

_CTRL_C_IN_CONSOLE = """
import ctypes, sys

windows = ctypes.windll.kernel32
windows.FreeConsole()
assert windows.AttachConsole(int(sys.argv[1]))
windows.SetConsoleCtrlHandler(None, True)
assert windows.GenerateConsoleCtrlEvent(0, 0)
"""


def words_from_shell(line):
    """The arguments that a program gets when this is pasted after its name."""
    if not IS_WINDOWS:
        return shlex.split(line)
    echo = f'"{sys.executable}" -c "import json, sys; print(json.dumps(sys.argv[1:]))" {line}'
    return json.loads(subprocess.check_output(echo))


def press_ctrl_c(process):
    if IS_WINDOWS:
        subprocess.run([sys.executable, "-c", _CTRL_C_IN_CONSOLE, str(process.pid)], check=True)
    else:
        process.send_signal(signal.SIGINT)
