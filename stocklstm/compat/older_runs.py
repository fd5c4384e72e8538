"""A run or a study that was begun before an option existed continues as it began."""

from collections.abc import Iterable

from stocklstm import console
from stocklstm.compat.upgrade import former_value
from stocklstm.config.options import policy_of
from stocklstm.config.settings import Settings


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
