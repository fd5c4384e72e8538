from stocklstm.cli import Call
from stocklstm.config.parser import Config
from stocklstm.errors import Stopped
from stocklstm.hardware import slurm
from stocklstm.hardware.cluster import is_first_process
from stocklstm.training.fit import train


def run(call: Call) -> int:
    # Lightning kills the first process when another fails, which would hide its message and its exit status.
    try:
        train(Config(call.args), call.started)
    except Stopped as stop:
        slurm.requeue_after(stop.signal_number)
        return 128 + stop.signal_number if is_first_process() else 0
    return 0
