"""Every key of a config, with its default, its meaning and its policy. --help and docs/options.md are built from it."""

from stocklstm.config.declaration import Options
from stocklstm.config.options.data import DATE_KEYS, DataOptions, default_val_stride, iso_date
from stocklstm.config.options.model import NETWORKS, ModelOptions
from stocklstm.config.options.reading import ReadingOptions
from stocklstm.config.options.run import RunOptions
from stocklstm.config.options.trainer import DEFAULT_EPOCHS, TrainerOptions
from stocklstm.config.policies import UNSAVED, Policy, Rule

__all__ = [
    "DATE_KEYS",
    "DEFAULT_EPOCHS",
    "NETWORKS",
    "OPTIONS",
    "RUN_KEYS",
    "SECTIONS",
    "SECTION_NAMES",
    "DataOptions",
    "ModelOptions",
    "ReadingOptions",
    "RunOptions",
    "TrainerOptions",
    "default_val_stride",
    "iso_date",
    "policy_of",
]

SECTIONS: tuple[type[Options], ...] = (RunOptions, DataOptions, ModelOptions, TrainerOptions)
SECTION_NAMES = ("data", "model", "trainer")
OPTIONS = {key: declared for section in SECTIONS for key, declared in section.declared().items()}
# In a checkpoint, the model and the data module store their own options. The run's record stores these.
RUN_KEYS = [
    key for key in RunOptions.declared() | TrainerOptions.declared() if OPTIONS[key].policy.resume is not Rule.IGNORED
]


def policy_of(key: str) -> Policy:
    """The policy of the option that `key` sets, also in part, as data.columns.close and data.exclude+ do."""
    parts = key.removesuffix("+").split(".")
    whole_option = ".".join(parts[:2])
    return OPTIONS[whole_option].policy if whole_option in OPTIONS else UNSAVED
