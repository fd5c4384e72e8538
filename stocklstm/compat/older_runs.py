"""A run or a study that was begun before an option existed continues as it began."""

from collections.abc import Iterable, Mapping
from typing import Any

from stocklstm import console
from stocklstm.compat.upgrade import former_value
from stocklstm.config.options import policy_of
from stocklstm.config.settings import Settings

# The shipped configs gained these after a release, and a run cannot change them.
_ADDED_TO_SHIPPED_CONFIGS = ("data.sequence_multiple", "monitor", "model.head_activation")


def still_as_before(stored: Mapping[str, Any]) -> set[str]:
    """Once an older run has been continued, it stores the newer options too. These still have their former values."""
    return {key for key in _ADDED_TO_SHIPPED_CONFIGS if stored.get(key) == former_value(key)}


def with_former_values(settings: Settings, newer_options: Iterable[str]) -> Settings:
    """Today's shipped configs may set the newer options. Only the user's own choice replaces the former value."""
    kept = {}
    for key in sorted(newer_options):
        former = former_value(key)
        if policy_of(key).per_machine or settings.is_users(key) or settings[key] == former:
            continue
        kept[key] = former
        if settings.is_given(key):
            console.say(f"This was begun with {key} {former}, and keeps it whatever the config now says.")
    return settings.with_values(kept)
