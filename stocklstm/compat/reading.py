"""The older ways of reading files, each behind a named switch.

A model must be given the features that it was trained on. So a stored run keeps its `data.reading_version`, and with
it every fault that was corrected later.

To correct a fault, add it to `Fault` with the next version, and make that version the default of
`data.reading_version`. Then ask `rules.keeps(Fault.NAME)` at the place where the old way and the new one part.
"""

from enum import Enum

KEPT_READING = "this run keeps the reading that it was trained with"


class Fault(Enum):
    """Each has the version that corrected it, and a description for the warning. `keeps` fills in the braces."""

    # Recognising columns
    VENDOR_KEY_UNKNOWN = 2, "{column!r} is not taken for the {role}"
    VENDOR_COLUMNS_UNKNOWN = 2, "returns come {source}, and {columns} is not used"

    # Dates
    STRAY_DATES_ARE_PERIODS = 2, "each date of a few stocks counts as a whole {period}"

    # Price files
    BUILT_IN_HIDES_COLUMN = 2, "the built-in {feature!r} stands in for the column of that name"
    NO_FALLBACK_TO_CLOSES = 2, "a stock without adjusted closes has no returns"
    LAST_EXCHANGE_IGNORED = 2, "a delisting with no exchange loses 30%"
    BLANK_CIZ_DELISTING_IGNORED = 2, "a delisting with a blank return has no loss"
    QUOTATION_UNIT_IGNORED = 3, "prices are not divided by their quotation unit"
    CURRENCY_CHANGE_IS_A_RETURN = 3, "a change of currency counts as a return"
    SUSPENDED_DAYS_TRADE = 3, "suspended days count as traded"
    DAILY_FEATURES_FOR_SLOWER_ROWS = 3, "the daily features' spans count {period}s"

    # Side files
    JOIN_TIMING_GUESSED_LOOSELY = 3, "{file} is joined with {former}, and not with {now}"
    JOINED_NAMESAKES_LOST = 3, "of the joined columns that are named {name!r}, only the last is used"
    SIDE_FILE_IGNORES_TIMEZONE = 3, "data.timezone does not apply to {file}"
    SIDE_CELLS_READ_APART = 3, "the codes and number formats of {column!r} in {file} are not read as in the main file"
    MONTH_MEANS_ITS_FIRST_DAY = 3, "the months or years of {file} count as their first days"
    SPELLS_NOT_BY_MONTH = 3, "the spells of {file} are not matched to the data by month"
    DELISTINGS_IN_PER_CENT = 3, "the returns of {file} are read as fractions, though they seem to be in per cent"
    JOINED_ID_OVERLOOKED = 3, "{file} is joined by date alone, though {column!r} names stocks"
    SERIES_CUT_SHORT = 3, "{file} ends at its first row without a date"

    # Feature files
    ELIGIBLE_IS_A_FEATURE = 2, "the filter `eligible` is a feature"
    ORIGINAL_KEEPS_PRICE = 2, "{columns} counts among the features"
    ORIGINAL_DROPS_BY_PLACE = 2, "reordered columns are dropped by their place"
    ORIGINAL_UNKNOWN_WITH_ADDED_COLUMN = 2, "an added column turns those that are dropped into features"
    LABEL_DAYS_COUNT_AS_PERIODS = 2, "{periods} are purged for a label of {days} market days"

    def __init__(self, corrected_in: int, description: str) -> None:
        self.corrected_in = corrected_in
        self.description = description


NEWEST_VERSION = max(fault.corrected_in for fault in Fault)


def keeps_any_fault(reading_version: int) -> bool:
    """Whether a run of this version may read a file in another way than a new run would."""
    return reading_version < NEWEST_VERSION


class ReadingRules:
    """The rules of one reading version, with a warning for each kept fault that the file ran into."""

    def __init__(self, version: int) -> None:
        self._version = version
        self.warnings: list[str] = []

    def has(self, fault: Fault) -> bool:
        """Whether this version has the fault. Unlike `keeps`, it adds no warning."""
        return self._version < fault.corrected_in

    def keeps(self, fault: Fault, **details: object) -> bool:
        """Whether to read the old way. Ask only where the fault changes the table, since a yes adds a warning."""
        if not self.has(fault):
            return False
        warning = f"{KEPT_READING}, in which {fault.description.format(**details)}. A new run would correct that."
        if warning not in self.warnings:
            self.warnings.append(warning)
        return True
