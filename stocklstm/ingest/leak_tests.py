"""Test whether a feature follows later returns more closely than any honest signal does.

There are two tests. By its level, a forward return follows the returns after its row, and not those before it. By its
changes, a feature that reaches H rows ahead moves today with the return of H rows later, which shows as a spike at H.
The second is also made with the returns' sizes, which a later volatility follows.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stocklstm.ingest.periods import Period

FEWEST_ROWS = 20
_LONGEST_LEAD = 300
_HORIZONS = (1, 2, 3, 5, 10, 20, 40, 80, 140, 250)

# Real features stay below a correlation of 0.1 with a return, and a signal that is planted for a trial below this.
_HONEST = 0.25
_HONEST_AT_ANOTHER_LEAD = 0.12  # no signal singles out one later day that its label does not
_HONEST_ABOUT_SIZE = 0.5  # a calendar of announcements rightly foretells some large moves
_LEAKED = 0.3
# The standard errors by which a correlation must exceed 0, for a level and for a spike, and the honest ones.
_LEVEL_ERRORS = 5
_SPIKE_ERRORS = 6.5
_ERRORS_ABOVE_HONEST = 3
# Bid-ask bounce and stale prices carry at most half of a day's return into the next.
_ECHO = 0.7
_LEAST_FIT_OF_A_RETURN = 0.2  # to the changes of a label
_MOST_AUTOCORRELATION = 0.15  # of a return
_SLOW_SHARE = 0.3  # a feature that changes on fewer of its rows is a weekly or monthly value


class Panel:
    """The sample's rows along one axis, with so many blanks after each stock that no lead reaches into the next."""

    def __init__(self, row: np.ndarray, stock: np.ndarray, day: np.ndarray) -> None:
        stretch = np.append(0, np.cumsum((np.diff(row) != 1) | (np.diff(stock) != 0)))
        length = np.bincount(stretch)[stretch]
        self.usual_length = int(np.quantile(length, 0.75))
        self.longest_lead = min(_LONGEST_LEAD, self.usual_length)
        self._rows = np.flatnonzero(10 * length >= self.longest_lead)  # the others would be mostly blanks
        _, stretch = np.unique(stretch[self._rows], return_inverse=True)
        self._places = np.arange(len(self._rows)) + stretch * self.longest_lead
        self._day = day[self._rows] - day[self._rows].min()
        self.days = int(self._day.max()) + 1
        needed = int(self._places[-1]) + 1 + self.longest_lead
        unit = 2 ** max(0, needed.bit_length() - 4)  # the FFT is quick for a small multiple of a power of two
        self._size = -(-needed // unit) * unit

    @classmethod
    def of_one_series(cls, days: int) -> "Panel":
        return cls(np.arange(days), np.zeros(days), np.arange(days))

    def lay_out(self, values: np.ndarray) -> np.ndarray:
        laid_out = np.full((*values.shape[:-1], self._size), np.nan, np.float32)
        laid_out[..., self._places] = values[..., self._rows]
        return laid_out

    def sum_by_date(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._day, _without_blanks(values[self._places]), self.days)

    def mean_by_date(self, values: np.ndarray) -> np.ndarray:
        return _ratio(self.sum_by_date(values), self.sum_by_date(~np.isnan(values)), otherwise=np.nan)

    def is_market_wide(self, values: np.ndarray) -> bool:
        first, second = values[self._pairs_on_a_date]
        are_known = ~np.isnan(first + second)
        return bool(are_known.any() and (first == second)[are_known].mean() > 0.999)

    def common_share(self, values: np.ndarray) -> float:
        """Return the correlation between two stocks on one date, of values that are in standard units."""
        products = values[self._pairs_on_a_date].prod(axis=0)
        products = products[~np.isnan(products)]
        return float(products.mean().clip(0, 1)) if len(products) else 0.0

    def inflation(self, feature: np.ndarray, common_share: float, span: int) -> float:
        """Return how many rows count as one, in a feature's correlation with returns that overlap and move together.

        It is Hodrick's (1992) variance, which sums the feature over the span in place of the returns.
        """
        feature = _without_blanks(feature)
        of_stocks = np.square(_moving_sums(feature, span)).sum()
        of_dates = np.square(_moving_sums(self.sum_by_date(feature), span)).sum()
        variance = (1 - common_share) * of_stocks + common_share * of_dates
        inflation = max(1.0, float(_ratio(variance, span * np.square(feature).sum())))
        return inflation / max(0.1, 1 - (span - 1) / self.usual_length) ** 2  # it is too low for a span of most rows

    @cached_property
    def _pairs_on_a_date(self) -> np.ndarray:
        order = np.argsort(self._day, kind="stable")
        pairs = np.array([order[:-1], order[1:]])
        return self._places[pairs[:, np.diff(self._day[order]) == 0]]


@dataclass
class Outcome:
    """A column whose value on each row is about the `span` rows after it."""

    name: str
    values: np.ndarray
    span: int
    is_scanned: bool = True  # at every horizon and lead. The others are compared on their own row alone.
    is_of_the_next_row: bool = False  # in the file, each value stands a row later
    is_size: bool = False  # volatility lasts, so an honest feature's level may follow it closely

    @classmethod
    def of_returns(cls, name: str, returns: np.ndarray) -> list["Outcome"]:
        """Return the returns and their sizes. A return of zero has none, since a calendar may foretell it."""
        signed = cls(name, _later(returns, 1), span=1, is_of_the_next_row=True)
        sizes = np.where(signed.values == 0, np.nan, np.abs(signed.values))
        return [signed, replace(signed, name=f"the size of {name}", values=sizes, is_size=True)]

    @cached_property
    def ranks(self) -> np.ndarray:
        return _ranks(self.values)

    @cached_property
    def steps(self) -> np.ndarray:
        """The best measure of each row's own return. An overlapping label loses that return as it moves on."""
        before = _later(self.values, -1)
        return _ranks(before if self.span == 1 else before - self.values)

    @cached_property
    def spectra(self) -> np.ndarray:
        """The Fourier transforms of the steps, of where they are known, and of their squares."""
        filled = _without_blanks(self.steps)
        return np.fft.rfft(np.array([filled, ~np.isnan(self.steps), filled**2], np.float32))

    @cached_property
    def spike_of_a_copy(self) -> float:
        """The correlation of a feature's changes with `steps`, for each unit of its level's with the outcome."""
        if self.span == 1:
            return 0.5**0.5
        return max(0.1, 1 - _correlation(self.ranks, _later(self.ranks, 1))) ** 0.5

    def by_horizon(self, longest: int) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each horizon, with the ranks of the outcome over it."""
        yield self.span, self.ranks
        horizons = [each for each in _HORIZONS if self.span < each <= longest]
        is_known = ~np.isnan(self.values)
        if not self.is_scanned or not is_known.any():
            return
        known = self.values[is_known]
        centred = self.values.clip(*np.quantile(known, [0.001, 0.999])) - np.median(known)
        totals = np.cumsum(_without_blanks(centred), dtype=np.float64)
        counts = np.cumsum(is_known, dtype=np.float64)
        for horizon in horizons:
            further = horizon - self.span
            total = _later(totals, further) - totals + centred
            is_whole = _later(counts, further) - counts >= 0.9 * further
            yield horizon, _ranks(np.where(is_whole, total, np.nan).astype(np.float32))


_Evidence = tuple[float, str]  # the size of a correlation, and what was found in words


def find_leaks(
    features: dict[str, np.ndarray], outcomes: list[Outcome], panel: Panel, period: Period
) -> dict[str, str]:
    """Return the strongest evidence against each feature that has any, in words."""
    if not features or not outcomes:
        return {}
    levels = _Levels([each for each in outcomes if not each.is_size], panel, period)
    scanned = [each for each in outcomes if each.is_scanned]
    found = {}
    for name, values in features.items():
        changes = values - _later(values, -1)
        evidence = [*levels.test(values, "it"), *_spikes(changes, scanned, panel, period)]
        has_changed = np.abs(changes) > 0
        if np.count_nonzero(has_changed) < _SLOW_SHARE * np.count_nonzero(~np.isnan(changes)):
            # A month's return is all the future on the month's first day, and none of it on the last.
            evidence += levels.test(np.where(has_changed, values, np.nan), "on the rows where it changes, it")
        if evidence:
            _, found[name] = max(evidence)
    return found


class _Levels:
    """The test of a feature's level, against each outcome over each horizon."""

    def __init__(self, outcomes: list[Outcome], panel: Panel, period: Period) -> None:
        self._panel = panel
        self._period = period
        # Over a longer part of a stock's rows, any price seems to predict a fall from its top.
        self._targets = [(each, *over) for each in outcomes for over in each.by_horizon(panel.usual_length // 3)]
        ranks = np.array([ranks for _, _, ranks in self._targets])
        self._is_known = (~np.isnan(ranks)).astype(np.float32)
        self._filled = _without_blanks(ranks)

    def test(self, values: np.ndarray, subject: str) -> Iterator[_Evidence]:
        ranks = _ranks(values)
        pairs = self._is_known @ (~np.isnan(ranks)).astype(np.float32)
        rough_correlations = _ratio(self._filled @ _without_blanks(ranks), pairs)
        for place in np.flatnonzero(np.abs(rough_correlations) > _HONEST / 2):
            outcome, horizon, future = self._targets[place]
            correlation = _correlation(ranks, future)
            if abs(correlation) > _LEAKED and self._is_leak(ranks, future, correlation, outcome, horizon):
                is_own_row = horizon == outcome.span and not outcome.is_of_the_next_row
                when = "on its own row" if is_own_row else f"over the next {self._period.count(horizon)}"
                words = f"{subject} has a rank correlation of {correlation:+.2f} with {outcome.name} {when}"
                yield abs(correlation), words

    def _is_leak(
        self, ranks: np.ndarray, future: np.ndarray, correlation: float, outcome: Outcome, horizon: int
    ) -> bool:
        """Return whether a correlation is more than the past and chance explain."""
        # Reversal, bounce, volatility and a lasting signal show as much in the past, and tie the outcome to its own.
        past = _later(future, -horizon)
        with_past = _correlation(ranks, past)
        persistence = _correlation(future, past)
        tie = max(0, persistence * np.sign(correlation * with_past))
        size = min(abs(correlation), 0.999)
        explained = min(abs(with_past), 2 * tie / size)
        if size - explained <= _LEAKED * (1 - explained):
            return False

        paired = _ranks(np.where(np.isnan(future), np.nan, ranks))
        inflation = self._panel.inflation(paired, self._panel.common_share(outcome.ranks), horizon)
        inflation *= (1 + max(0, persistence)) / max(1 - max(0, persistence), 1e-3)
        # Two flags that are seldom set may meet by chance. Without ties, the mean is 1.8 at most.
        inflation *= max(1, np.nanmean(np.square(paired * future)) / 1.8)
        independent = np.count_nonzero(~np.isnan(paired)) / inflation
        error = max(independent - 3, 1e-9) ** -0.5  # of Fisher's z
        excess = np.arctanh(size) - np.arctanh(explained)
        return bool(excess > max(_LEVEL_ERRORS * error, _HONEST + _ERRORS_ABOVE_HONEST * error))


def _spikes(changes: np.ndarray, outcomes: list[Outcome], panel: Panel, period: Period) -> Iterator[_Evidence]:
    """Test a feature's changes against each outcome's steps, at every lead."""
    ranks = _ranks(changes)
    filled = _without_blanks(ranks)
    spectrum, of_squares = np.fft.rfft([filled, filled**2]).conj()
    leads = np.arange(panel.longest_lead + 1)

    def by_lead(cross_spectrum: np.ndarray) -> np.ndarray:
        return np.fft.irfft(cross_spectrum, len(ranks))[leads]

    for outcome in outcomes:
        of_steps, of_known_steps, of_squared_steps = outcome.spectra
        pairs = by_lead(of_squares * of_known_steps)
        has_pairs = pairs >= FEWEST_ROWS
        pairs = np.maximum(pairs, FEWEST_ROWS)
        size = np.abs(by_lead(spectrum * of_steps)) / pairs * has_pairs
        # A signal for the label shows where the label begins and ends, also if it is traded a row later.
        is_labels_lead = (leads <= 2) | (np.abs(leads - outcome.span) <= 2)
        honest_level = np.where(is_labels_lead, _HONEST, _HONEST_AT_ANOTHER_LEAD)
        honest = outcome.spike_of_a_copy * (_HONEST_ABOUT_SIZE if outcome.is_size else honest_level)
        is_suspect = (size > honest * _LEAKED / _HONEST) & (size > size[0] * _ECHO**leads)
        if not is_suspect.any():
            continue

        error = np.maximum(by_lead(of_squares * of_squared_steps), pairs) ** 0.5 / pairs
        in_theory = panel.inflation(ranks, panel.common_share(outcome.steps), span=1) ** 0.5
        at_other_leads = 1.48 * np.median((size / error)[has_pairs])  # a normal deviate's median size is 1 / 1.48
        error *= max(in_theory, at_other_leads)
        is_suspect &= size > np.maximum(_SPIKE_ERRORS * error, honest + _ERRORS_ABOVE_HONEST * error)
        if is_suspect.any():
            lead = int(np.argmax(size * is_suspect))
            found = min(float(size[lead]), 1)
            what = outcome.name if outcome.span == 1 else f"those of {outcome.name}"
            yield found, f"its changes have a rank correlation of {found:.2f} with {what} {period.count(lead)} later"


def find_the_return(features: dict[str, np.ndarray], label: Outcome, panel: Panel) -> str | None:
    """Return the feature that is each row's own return, if one is. It enters the label, and leaves it `span` rows on.

    It shows single days more sharply than a label does, and the market, which a date's quantiles hide.
    """
    change = _ranks(label.values - _later(label.values, -1))
    fits = {}
    common_shares = {}
    for name, values in features.items():
        if _correlation(values, change) > -_LEAST_FIT_OF_A_RETURN / 3:  # this spares most features the ranking
            continue
        ranks = _ranks(values)
        fit = min(-_correlation(ranks, change), _correlation(_later(ranks, label.span), change))
        is_significant = fit * np.count_nonzero(~np.isnan(ranks + change)) ** 0.5 > _LEVEL_ERRORS
        if fit > _LEAST_FIT_OF_A_RETURN and is_significant and _is_of_one_row(ranks, panel):
            fits[name] = fit
            common_shares[name] = panel.common_share(ranks)
    # The excess return fits a date's quantiles best, but has no market in it.
    good = [name for name, fit in fits.items() if fit > 0.6 * max(fits.values())]
    return max(good, key=lambda name: fits[name] * (0.1 + common_shares[name]), default=None)


def _is_of_one_row(ranks: np.ndarray, panel: Panel) -> bool:
    """Return whether a column is unrelated to its own past, but for bid-ask bounce."""
    by_lag = np.fft.irfft(np.abs(np.fft.rfft(_without_blanks(ranks))) ** 2)[: panel.longest_lead + 1]
    limit = _MOST_AUTOCORRELATION * by_lag[0]
    return bool(by_lag[1] < limit and (np.abs(by_lag[2:]) < limit).all())


def _ranks(values: np.ndarray) -> np.ndarray:
    """Return the ranks in standard units. Ties share their mean rank, and blanks stay blank."""
    known = np.flatnonzero(~np.isnan(values))
    ranks = np.full(len(values), np.nan, np.float32)
    order = known[np.argsort(values[known])]
    in_order = values[order]
    bounds = np.concatenate([[0], np.flatnonzero(in_order[1:] != in_order[:-1]) + 1, [len(order)]])
    if len(bounds) > 2:
        centred = np.repeat((bounds[:-1] + bounds[1:] - len(order)).astype(np.float32), np.diff(bounds))
        ranks[order] = centred / centred.std()
    return ranks


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return the correlation over the places where both are known, or 0 if there is none."""
    are_known = ~(np.isnan(first) | np.isnan(second))
    if np.count_nonzero(are_known) < FEWEST_ROWS:
        return 0.0
    x = first[are_known].astype(np.float64)
    y = second[are_known].astype(np.float64)
    x -= x.mean()
    y -= y.mean()
    return float(_ratio(x @ y, ((x @ x) * (y @ y)) ** 0.5))


def _later(values: np.ndarray, rows: int) -> np.ndarray:
    """Return the value so many rows later, or earlier if `rows` is negative."""
    moved = np.full_like(values, np.nan)
    if rows >= 0:
        moved[: max(0, len(values) - rows)] = values[rows:]
    else:
        moved[-rows:] = values[:rows]
    return moved


def _moving_sums(values: np.ndarray, length: int) -> np.ndarray:
    totals = np.cumsum(np.pad(values, length), dtype=np.float64)
    return totals[length:] - totals[:-length]


def _without_blanks(values: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), 0, values)


def _ratio(above: np.ndarray, below: np.ndarray, otherwise: float = 0) -> np.ndarray:
    return np.divide(above, below, out=np.full(np.shape(above), float(otherwise)), where=below > 0)
