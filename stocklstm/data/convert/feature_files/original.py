"""The 43-column file of the original script (see docs/training.md), which trains on 36 of them.

The script drops four columns by their place. The file must give the same 36 features here, even if its columns have
been reordered, or a forward return or a market cap has been added.
"""

from stocklstm.compat.reading import Fault, ReadingRules
from stocklstm.data.convert.job import Job
from stocklstm.data.convert.roles import Roles
from stocklstm.data.read.header import fold_name

AS_IN_THE_ORIGINAL = "dropped, as in the original script"
_COLUMNS = 43
_FEATURES = 36
_DROPPED_PLACES = (1, 3, 6, 7)
_FIRST_COLUMN = "permno"
_LAST_COLUMNS = ["cumret_5d_y", "cumret_20d_y"]
_PRICE = "prc"  # the only dropped column that holds numbers


def dropped_by_place(names: list[str], roles: Roles, rules: ReadingRules) -> list[str]:
    """The columns to leave out if the file has the original's 43 in their order. For any other file, none."""
    for added in _possible_additions(roles):
        original = [name for name in names if name not in added]
        if not _has_the_original_shape(original):
            continue
        dropped = [original[place] for place in _DROPPED_PLACES]
        price_and_date = [name for name in original if fold_name(name) == _PRICE or name == roles.get("date")]
        is_reordered = any(name not in dropped for name in price_and_date)
        if is_reordered:
            return dropped if rules.keeps(Fault.ORIGINAL_DROPS_BY_PLACE) else []
        if added and rules.keeps(Fault.ORIGINAL_UNKNOWN_WITH_ADDED_COLUMN):
            continue
        return dropped + added
    return []


def dropped_by_name(job: Job, roles: Roles, numeric: list[str], excluded: list[str]) -> list[str]:
    """In another order, the file is known by having 36 numeric features beside its price and any market cap.

    Gives those two, unless the user asks for them. `numeric` are the features that turned out to hold numbers.
    """
    if not {_FIRST_COLUMN, *_LAST_COLUMNS} <= {fold_name(name) for name in job.header.names}:
        return []
    asked_for = {fold_name(str(item)) for item in job.options.extra_features or ()}
    found = [name for name in numeric if fold_name(name) not in asked_for]
    surplus = [name for name in found if fold_name(name) == _PRICE or name == roles.get("market_cap")]
    # What the user excluded still counts towards the 36.
    excluded_features = [name for name in excluded if fold_name(name) not in {_PRICE, *asked_for}]
    if not surplus or len(found) - len(surplus) + len(excluded_features) != _FEATURES:
        return []
    if job.rules.keeps(Fault.ORIGINAL_KEEPS_PRICE, columns=" and ".join(surplus)):
        return []
    return surplus


def _possible_additions(roles: Roles) -> list[list[str]]:
    """Each set of columns that may have been added to the 43: none, the market cap, the forward return, or both."""
    columns = [roles[role] for role in ("market_cap", "forward_return") if role in roles]
    return [[], columns[:1], columns[1:], columns]


def _has_the_original_shape(names: list[str]) -> bool:
    folded = [fold_name(name) for name in names]
    return len(folded) == _COLUMNS and folded[0] == _FIRST_COLUMN and folded[-2:] == _LAST_COLUMNS
