"""What a fund's size does to its trades: their impact on the price, and how much of a stock a day can take."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stocklstm.ingest.table import Table
from stocklstm.trading.risk import by_day_and_stock, known_returns

IMPACT = 1.0  # trading a day's volume costs about a day's volatility (Boyd and others, 2017)
SHARE_OF_VOLUME = 0.1  # the most that fills in a day, as in Zipline's default
_PERIODS_OF_VOLATILITY = 60
_LEAST_PERIODS = 5
_USUAL_DAILY_VOLATILITY = 0.02  # for a stock with fewer returns


@dataclass(frozen=True)
class Liquidity:
    """Matrices of [days, stocks], with amounts in the currency of the prices."""

    impact: np.ndarray  # trading an amount costs this times its power of 1.5
    most_filled: np.ndarray  # by that day's volume
    most_ordered: np.ndarray  # by the recent mean, which is all that an order can go by

    @classmethod
    def of(cls, table: Table, stocks: np.ndarray, first_day: int) -> "Liquidity | None":
        """Return that of some stocks from some day on, or None if the file has no volumes."""
        traits = table.traits(slice(None), ["traded_value", "days_traded_value"])
        if "days_traded_value" not in traits:
            return None
        usual, today = (
            by_day_and_stock(table, traits[name], first_day, np.nan)[:, stocks].astype(np.float64, order="C")
            for name in ("traded_value", "days_traded_value")
        )
        usual = pd.DataFrame(usual).ffill().fillna(0).to_numpy()
        today = np.where(np.isnan(today), usual, today)

        earlier = min(first_day, _PERIODS_OF_VOLATILITY)
        returns = pd.DataFrame(known_returns(table, first_day - earlier)[:, stocks])
        days = table.period.market_days
        volatility = returns.rolling(_PERIODS_OF_VOLATILITY, _LEAST_PERIODS).std().to_numpy()[earlier:]
        volatility = np.nan_to_num(volatility, nan=_USUAL_DAILY_VOLATILITY * days**0.5)
        impact = np.ascontiguousarray(IMPACT * volatility / np.sqrt(usual.clip(min=1)))
        return cls(impact, np.ascontiguousarray(SHARE_OF_VOLUME / days * today), SHARE_OF_VOLUME / days * usual)
