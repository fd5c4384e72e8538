from stocklstm.cli import Call
from stocklstm.doctor.examine import DoctorOptions, examine
from stocklstm.training.config import Config


def run(call: Call) -> None:
    examine(Config(call.args, call.command, DoctorOptions))
