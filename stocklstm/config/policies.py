"""What an option may do in a resume, in scoring, in fine-tuning and in a study, and which commands use it."""

from dataclasses import dataclass, replace
from enum import Enum

TRAINING = ("fit", "walk-forward", "sweep")
MEASURING = (*TRAINING, "doctor")
EVALUATING = ("validate", "test")
SCORING = (*EVALUATING, "predict")
RUNNING_A_MODEL = (*MEASURING, *SCORING)
CUTTING_WINDOWS = (*MEASURING, "prepare", "import")
EVERY_COMMAND = (*RUNNING_A_MODEL, "prepare", "import")


class Rule(Enum):
    """What a command that starts from a checkpoint does with one of the checkpoint's options."""

    FIXED = "fixed"  # it takes the value, and refuses another
    INHERITED = "may change"  # it takes the value, unless the user gives another
    SAME_DATA = "same data"  # as INHERITED, but the table's fingerprint must stay the same
    IGNORED = "not taken"


@dataclass(frozen=True, kw_only=True)
class Policy:
    resume: Rule = Rule.IGNORED
    scoring: Rule = Rule.IGNORED
    fine_tuning: Rule = Rule.IGNORED
    commands: tuple[str, ...]  # those that use the option, and so list it in their help
    searchable: bool = True  # False if trials that differ in it cannot be ranked on the validation period
    per_machine: bool = False  # its value depends on the machine, so it may change when a study is continued


# Options that the weights depend on.
ARCHITECTURE = Policy(resume=Rule.FIXED, scoring=Rule.FIXED, fine_tuning=Rule.FIXED, commands=MEASURING)
INPUTS = replace(ARCHITECTURE, commands=CUTTING_WINDOWS)
TARGET = replace(INPUTS, searchable=False)
WINDOW = replace(INPUTS, fine_tuning=Rule.INHERITED)

# Options that say how a file is written, and which of its rows count.
PARSING = Policy(resume=Rule.SAME_DATA, scoring=Rule.INHERITED, fine_tuning=Rule.INHERITED, commands=EVERY_COMMAND)
FILTER = replace(PARSING, searchable=False)
SIDE_FILE = replace(FILTER, per_machine=True)
SPLIT_DATE = Policy(resume=Rule.FIXED, commands=(*CUTTING_WINDOWS, *EVALUATING), searchable=False)

# Options that say how training goes.
BATCHING = Policy(resume=Rule.FIXED, scoring=Rule.INHERITED, commands=MEASURING)
TUNING = Policy(resume=Rule.INHERITED, scoring=Rule.INHERITED, commands=MEASURING)
LOOP = Policy(resume=Rule.INHERITED, commands=TRAINING)

# Options that are never taken from a checkpoint: a stranger's must not name a class, or say where files are written.
UNSAVED = Policy(commands=TRAINING)
PER_MACHINE = Policy(commands=RUNNING_A_MODEL, searchable=False, per_machine=True)
ONE_COMMAND = Policy(commands=EVERY_COMMAND, searchable=False)
