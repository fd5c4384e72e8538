from stocklstm import slurm
from stocklstm.cli import Call
from stocklstm.training.cluster import is_first_process
from stocklstm.training.config import Config
from stocklstm.training.fit import train
from stocklstm.training.saving import Stopped


def run(call: Call) -> int:
    # Lightning kills the first process when another fails, which would hide its message and its exit status.
    try:
        train(Config(call.args), call.started)
    except Stopped as stop:
        slurm.requeue_after(stop.signal_number)
        return 128 + stop.signal_number if is_first_process() else 0
    return 0
