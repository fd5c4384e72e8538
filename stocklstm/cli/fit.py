from stocklstm.cli import Call
from stocklstm.config.parser import Config
from stocklstm.errors import Stopped
from stocklstm.hardware import slurm
from stocklstm.hardware.cluster import is_first_process
from stocklstm.training.fit import train


def run(call: Call) -> int:
    # After a stop, the other ranks exit with 0, or Lightning would kill rank 0 and hide its message and exit status.
    try:
        train(Config(call.args), call.started)
    except Stopped as stop:
        slurm.requeue_after(stop.signal_number)
        return 128 + stop.signal_number if is_first_process() else 0
    return 0
