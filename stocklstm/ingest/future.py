"""Find the features that are the future, in a sample of the table's rows. docs/doubts.md has the limits."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stocklstm.common import console
from stocklstm.ingest.column_names import horizon_in_name, is_label_name
from stocklstm.ingest.doubts import Doubt
from stocklstm.ingest.leak_tests import FEWEST_ROWS, Outcome, Panel, find_leaks, find_the_return
from stocklstm.ingest.periods import Period
from stocklstm.ingest.rows import Rows

FUTURE = "future"

_BLOCK_ROWS = 2048
_MOST_BLOCKS = 28
_FEWEST_BLOCKS = 8
_MOST_CELLS = 4_000_000


class FutureSearch:
    """The search for features that are the future. It is shown each chunk, and keeps evenly spaced blocks of rows."""

    def __init__(
        self, features: list[str], label: str | None, horizon: int, period: Period, columns: Sequence[str]
    ) -> None:
        """`features` are those to test, and `columns` the file's others."""
        self._features = features
        self._label = label
        self._horizon = horizon
        self._period = period
        self._names = {name.casefold() for name in (*features, *columns)}
        blocks = _MOST_CELLS // (_BLOCK_ROWS * max(1, len(features)))
        self._most_rows = _BLOCK_ROWS * min(max(blocks, _FEWEST_BLOCKS), _MOST_BLOCKS)
        self._rows_seen = 0
        self._stride = 1  # in blocks. It doubles as rows come, so the sample does not depend on the chunks.
        self._outcomes: list[str] = []
        self._has_returns = False
        self._keys = np.empty((3, 0), np.int64)  # row, stock and day
        self._values = np.empty((0, 0), np.float32)  # the features and then the outcomes

    def add(self, chunk: Rows, features: dict[str, np.ndarray]) -> None:
        """Take a sample of a chunk, whose `features` are given as they are stored."""
        if not self._features:
            return
        row = self._rows_seen + np.arange(len(chunk.day))
        self._rows_seen += len(row)
        while self._rows_seen > self._most_rows * self._stride:
            self._stride *= 2
        outcomes = self._outcome_columns(chunk)
        self._outcomes = list(outcomes)
        self._has_returns = "ret" in chunk.extras

        new = np.flatnonzero(self._is_sampled(row))
        kept = self._is_sampled(self._keys[0])
        columns = [*(features[name] for name in self._features), *outcomes.values()]
        values = np.array([column[new] for column in columns], np.float32)
        self._values = np.hstack([self._values[:, kept], values]) if kept.any() else values
        self._keys = np.hstack([self._keys[:, kept], [row[new], chunk.stock[new], chunk.day[new]]])

    def doubts(self) -> list[Doubt]:
        """Return the doubt that names every feature which is the future, if any is."""
        found = self._findings() if self._keys.shape[1] >= FEWEST_ROWS else {}
        names = [name for name in self._features if name in found]
        if not names:
            return []
        options = console.command_line(*(f"--data.exclude+={name}" for name in names))
        finding = " ".join(f"The feature {name!r} looks like the future: {found[name]}." for name in names)
        them = "it" if len(names) == 1 else "them"
        return [Doubt(FUTURE, finding, f"Build {them} from earlier rows alone, or leave {them} out with {options}.")]

    def _is_sampled(self, row: np.ndarray) -> np.ndarray:
        return row // _BLOCK_ROWS % self._stride == 0

    def _outcome_columns(self, chunk: Rows) -> dict[str, np.ndarray]:
        """Return the columns that show the future. The first is the one that shows it best."""
        if "ret" in chunk.extras:  # a price file's labels are made of it
            return {"ret": chunk.extras["ret"]}
        columns = {name: values for name, values in chunk.extras.items() if name == "forward_return"}
        if self._label:
            columns[self._label] = chunk.labels.values
        for name, values in chunk.extras.items():
            is_from_a_merge = f"{name[:-1]}x".casefold() in self._names  # pandas names twins `*_x` and `*_y`
            if is_label_name(name) and not is_from_a_merge:
                columns[name] = values
        return columns

    def _findings(self) -> dict[str, str]:
        """Return the evidence against each feature, in words."""
        panel = Panel(*self._keys)
        values = panel.lay_out(self._values)
        features = dict(zip(self._features, values, strict=False))
        outcomes = self._outcomes_of(dict(zip(self._outcomes, values[len(features) :], strict=True)), features, panel)

        # A series of the whole market has one value a date, however many rows repeat it.
        market_wide = [name for name, column in features.items() if panel.is_market_wide(column)]
        of_stocks = {name: column for name, column in features.items() if name not in market_wide}
        found = find_leaks(of_stocks, outcomes, panel, self._period)
        if market_wide:
            market = Panel.of_one_series(panel.days)

            def by_date(column: np.ndarray) -> np.ndarray:
                return market.lay_out(panel.mean_by_date(column))

            series = {name: by_date(features[name]) for name in market_wide}
            means = [
                replace(each, name=f"the market's mean of {each.name}", values=by_date(each.values))
                for each in outcomes
            ]
            found |= find_leaks(series, means, market, self._period)
        return found

    def _outcomes_of(
        self, columns: dict[str, np.ndarray], features: dict[str, np.ndarray], panel: Panel
    ) -> list[Outcome]:
        if self._has_returns:
            return Outcome.of_returns("the return", columns["ret"])
        known = [name for name, values in columns.items() if not np.isnan(values).all()]
        if not known:
            return []
        shortest = min(known, key=self._span_of)
        outcomes = [Outcome(repr(name), columns[name], self._span_of(name), name == shortest) for name in known]
        daily = find_the_return(features, outcomes[known.index(shortest)], panel)
        if daily:
            return Outcome.of_returns(repr(daily), features[daily]) + outcomes
        return outcomes

    def _span_of(self, label: str) -> int:
        days = None if label == self._label else horizon_in_name(label)
        return max(1, round(self._period.in_periods(days))) if days else self._horizon
