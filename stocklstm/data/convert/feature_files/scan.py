"""The one scan of a feature file: blank the values that cannot be right, and pick out features, labels and extras."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stocklstm.data.convert.column_names import CRSP_RETURN_NAMES, simple_name
from stocklstm.data.convert.feature_files.labels import Labeller, LabelMaker
from stocklstm.data.convert.feature_files.schema import FeatureSchema
from stocklstm.data.convert.layouts.returns import refuse_percentages
from stocklstm.data.convert.rows import Rows
from stocklstm.data.convert.side_files.universe import MEMBER_DAYS, NOT_A_MEMBER, Universe
from stocklstm.data.convert.staging.cells import CRSP_MISSING_RETURNS
from stocklstm.data.convert.staging.sorted_rows import SortedRows, StockChunk
from stocklstm.data.convert.traits import traits_of

_STORED_ROLES = ("forward_return", "market_cap", "eligible")


@dataclass(frozen=True)
class FeatureScan:
    sorted_rows: SortedRows
    schema: FeatureSchema
    features: list[str]  # those of the schema that are left once the file has been read
    text_columns: list[str]
    label_maker: LabelMaker
    universe: Universe | None

    def rows(self, counts: Counter[str]) -> Iterator[Rows]:
        labeller = None
        for chunk in self.sorted_rows.read(counts):
            if labeller is None:
                labeller = self.label_maker.labeller(chunk)
            yield self._finish(chunk, labeller, counts)

    def first_rows(self) -> Rows:
        """A look at the first chunk, which counts nothing."""
        return next(self.rows(Counter()))

    def _finish(self, chunk: StockChunk, labeller: Labeller, counts: Counter[str]) -> Rows:
        stored = self._stored_columns(labeller)
        for name in self.schema.features:
            if simple_name(name) in CRSP_RETURN_NAMES:
                _blank_return_codes(chunk.values[name], counts)
        if "forward_return" in stored:
            column = stored["forward_return"]
            _blank_impossible_returns(chunk.values[column], column, counts)

        features = {name: chunk.values[name] for name in self.features}
        extras = {name: chunk.values[column] for name, column in stored.items() if column not in self.text_columns}
        if "eligible" in extras:
            extras["eligible"] = extras["eligible"] == 1
        if self.universe:
            is_member = self.universe.holds(chunk.stock, chunk.day)
            counts[MEMBER_DAYS] += int(is_member.sum())
            counts[NOT_A_MEMBER] += int((~is_member).sum())
            extras["eligible"] = is_member & extras.get("eligible", True)
        labels = labeller.labels_of(chunk)
        traits = traits_of(chunk.stock, {role: chunk.values[name] for role, name in self.schema.traits.items()})
        eligible = extras.get("eligible", True)
        return Rows(chunk.stock, chunk.day, features, labels, extras, eligible=eligible, traits=traits)

    def _stored_columns(self, labeller: Labeller) -> dict[str, str]:
        """The columns that are stored beside the features, by their names in the table."""
        stored = {name: name for name in self.schema.other_labels}
        for role in _STORED_ROLES:
            if role in self.schema.roles:
                stored[role] = self.schema.roles[role]
        if labeller.forward_return:
            stored["forward_return"] = labeller.forward_return
        return stored


def _blank_return_codes(ret: np.ndarray, counts: Counter[str]) -> None:
    is_code = np.isin(ret, CRSP_MISSING_RETURNS)
    counts["CRSP return codes read as missing"] += int(is_code.sum())
    ret[is_code] = np.nan


def _blank_impossible_returns(forward: np.ndarray, column: str, counts: Counter[str]) -> None:
    refuse_percentages(forward, column)
    impossible = (forward < -1) | np.isinf(forward)
    counts["forward returns below -1 or infinite, read as missing"] += int(impossible.sum())
    forward[impossible] = np.nan
