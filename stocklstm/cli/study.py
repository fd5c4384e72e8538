"""The commands `sweep` and `walk-forward`."""

from stocklstm import console
from stocklstm.cli import Call
from stocklstm.config.parsing import parse_settings
from stocklstm.errors import Stopped
from stocklstm.hardware import slurm
from stocklstm.studies.sweep import run_sweep
from stocklstm.studies.walk_forward import run_walk_forward


def run(call: Call) -> int:
    run_study = run_sweep if call.command == "sweep" else run_walk_forward
    slurm.require_one_task(call.command)
    try:
        run_study(parse_settings(call.command, call.args))
    except Stopped as stop:
        console.say(f"Stopped and saved. To continue:\n  {console.command_line('stocklstm', call.command, *call.args)}")
        slurm.requeue_after(stop.signal_number)
        return stop.exit_status
    return 0
