"""Every key of a config, with its default, its meaning and its policy. --help and docs/options.md are built from it."""

from stocklstm.config.declaration import UNSAVED, Options, Policy, Rule
from stocklstm.config.options.data import DATE_KEYS, DataOptions, default_val_stride, iso_date
from stocklstm.config.options.model import NETWORKS, ModelOptions
from stocklstm.config.options.reading import ReadingOptions
from stocklstm.config.options.training import DEFAULT_EPOCHS, RunOptions, TrainerOptions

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
    """Return the policy of the option that `key` sets, also in part, as data.columns.close and data.exclude+ do."""
    parts = key.removesuffix("+").split(".")
    whole_option = ".".join(parts[:2])
    return OPTIONS[whole_option].policy if whole_option in OPTIONS else UNSAVED
