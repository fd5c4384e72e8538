"""Start real Python processes without the seconds that each would take to import torch and Lightning.

They are forked from one server that has imported both. Only Linux can do that safely; elsewhere they start as usual.
"""

import atexit
import gc
import multiprocessing
import os
import runpy
import subprocess
import sys
from multiprocessing.connection import Connection, wait
from pathlib import Path

import psutil
from processes import OWN_CONSOLE

CAN_FORK = sys.platform == "linux"
_PRELOADED = ["stocklstm.training.fit", "stocklstm.model.kernel.compiling", "torch.utils.tensorboard"]
_USUAL_POPEN = subprocess.Popen
_USUAL_CONTEXT = multiprocessing.get_context


def forking_context(method="spawn"):
    """Do what `multiprocessing.get_context` does, but fork from the server."""
    if not CAN_FORK:
        return _USUAL_CONTEXT(method)
    context = _USUAL_CONTEXT("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    return context


def start_python(*args, env=None):
    """Start `python ARGS`, for `helpers.finish` and `helpers.wait_for`."""
    command = [sys.executable, *map(str, args)]
    return popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=env, **OWN_CONSOLE)


def popen(command, **options):
    """Do what `subprocess.Popen` does, but fork if the command runs this Python."""
    if CAN_FORK and command[0] == sys.executable:
        return Forked(command, **options)
    return _USUAL_POPEN(command, **options)


class Forked:
    """The part of `Popen` that the tests use, for `python -m MODULE ...` or `python FILE ...`. Its pipes carry text."""

    def __init__(self, args, stdin=None, stdout=None, stderr=None, cwd=None, env=None, text=True):
        self.args = args
        self.stdin = self.stdout = None
        streams = {}  # the child's, by descriptor
        if stdin == subprocess.PIPE:
            streams[0], ours = os.pipe()
            self.stdin = os.fdopen(ours, "w")
        if stdout == subprocess.PIPE:
            ours, streams[1] = os.pipe()
            self.stdout = os.fdopen(ours)
        else:
            streams[1] = os.dup(stdout.fileno() if stdout else 1)
        if stderr == subprocess.STDOUT:
            streams[2] = os.dup(streams[1])
        else:
            streams[2] = os.dup(stderr.fileno() if stderr else 2)

        # A Connection can be sent to another process, and closes its descriptor when it is collected.
        sendable = {number: Connection(descriptor) for number, descriptor in streams.items()}
        place = (Path(cwd or os.curdir).absolute(), dict(env or os.environ))
        self._process = forking_context().Process(target=_run, args=(args[1:], sendable, *place))
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise psutil.TimeoutExpired(timeout)
        return self.returncode

    def communicate(self, _input=None, timeout=None):
        """Read until every process that holds the pipe has ended."""
        output = b""
        while True:
            if not wait([self.stdout], timeout):
                raise subprocess.TimeoutExpired(self.args, timeout, output)
            more = os.read(self.stdout.fileno(), 1 << 16)
            if not more:
                self.wait(timeout)
                return output.decode(), None
            output += more

    def send_signal(self, number):
        os.kill(self.pid, number)

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.wait()

    def __getattr__(self, name):
        """Answer as `psutil.Popen` would, such as for `children` and `memory_info`."""
        return getattr(psutil.Process(self.pid), name)


def _run(args, streams, folder, environment):
    gc.freeze()  # or the first collection would copy every page of the server's
    for number, stream in streams.items():
        os.dup2(stream.fileno(), number)
        stream.close()
    sys.stdin = os.fdopen(0, closefd=False)
    sys.stdout = os.fdopen(1, "w", buffering=1, closefd=False)
    sys.stderr = os.fdopen(2, "w", buffering=1, closefd=False)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    try:
        if args[0] == "-m":
            sys.argv = args[1:]
            runpy.run_module(args[1], run_name="__main__", alter_sys=True)
        else:
            sys.argv = args
            runpy.run_path(args[0], run_name="__main__")
    finally:
        atexit._run_exitfuncs()  # multiprocessing would skip them
