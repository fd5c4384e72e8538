from stocklstm.cli import Call
from stocklstm.config.parsing import parse_settings
from stocklstm.errors import Stopped
from stocklstm.hardware import slurm
from stocklstm.hardware.cluster import is_first_process
from stocklstm.training.fit import train


def run(call: Call) -> int:
    try:
        train(parse_settings(call.command, call.args), call.started)
    except Stopped as stop:
        slurm.requeue_after(stop.signal_number)
        # If another rank failed, Lightning would kill rank 0 and hide its message and exit status.
        return stop.exit_status if is_first_process() else 0
    return 0
