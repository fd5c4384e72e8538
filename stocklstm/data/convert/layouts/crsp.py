"""CRSP's legacy export, daily or monthly."""

from typing import ClassVar

import numpy as np

from stocklstm.data.convert.features import BUILT_IN, FOR_SLOWER_ROWS
from stocklstm.data.convert.layouts.base import Layout
from stocklstm.data.convert.roles import Roles


class CrspLegacy(Layout):
    kind = "CRSP legacy export"
    known_by: ClassVar = {"id": "permno"}
    has_total_returns = True
    has_signed_prices = True

    def caveats(self, roles: Roles, features: list[str], first_date: np.datetime64) -> list[str]:
        uses_volume = any(
            "volume" in each.needs for name, each in (BUILT_IN | FOR_SLOWER_ROWS).items() if name in features
        )
        if not uses_volume or first_date >= np.datetime64("2004"):
            return []
        return [
            "before 2004, Nasdaq's volume counts dealers' trades too, and so is up to twice NYSE's for the same "
            "trading. The volume features take it as it is."
        ]
