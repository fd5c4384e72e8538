from stocklstm import console, slurm
from stocklstm.cli import Call
from stocklstm.research.sweep import SweepOptions, sweep
from stocklstm.research.walk_forward import WalkForwardOptions, walk_forward
from stocklstm.training.config import Config
from stocklstm.training.saving import Stopped


def run(call: Call) -> int:
    command, options = (sweep, SweepOptions) if call.command == "sweep" else (walk_forward, WalkForwardOptions)
    slurm.require_one_task(call.command)
    try:
        command(Config(call.args, call.command, options))
    except Stopped as stop:
        console.say(f"Stopped and saved. To continue:\n  {console.command_line('stocklstm', call.command, *call.args)}")
        slurm.requeue_after(stop.signal_number)
        return 128 + stop.signal_number
    return 0
