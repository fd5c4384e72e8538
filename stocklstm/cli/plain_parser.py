"""A parser for the commands that take no config."""

import argparse
from typing import NoReturn

from stocklstm.cli import COMMANDS, Call
from stocklstm.errors import UserError


class PlainParser(argparse.ArgumentParser):
    def __init__(self, call: Call) -> None:
        super().__init__(f"stocklstm {call.command}", description=COMMANDS[call.command][1], allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. `{self.prog} --help` lists the options.")
