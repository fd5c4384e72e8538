"""The user's `data.formulas`: which of them are features, and what each name in them means in the file at hand."""

from dataclasses import dataclass, field, replace

import numpy as np

from stocklstm.common.errors import UserError, suggestion
from stocklstm.config.options import ReadingOptions
from stocklstm.ingest.column_names import LABEL_LIKE_NAMES, Roles, header_codes, is_label_name, simple_name
from stocklstm.ingest.features import ALL_BUILT_IN, built_in_node
from stocklstm.ingest.formulas.graph import SECTOR, BadName, Graph, Node
from stocklstm.ingest.history import NEEDS, PUBLIC, VWAP
from stocklstm.ingest.read.header import Header, fold_name
from stocklstm.ingest.sic import division_numbers

_SECTOR_NAMES = ("sector", "gicssector", "sectorname", "industry", "industryname", "gicsindustry")
_SIC_NAMES = ("siccd", "sich", "sic")
# A column of a price file that has one of these roles stands for this input. Those with other roles cannot be named.
_INPUT_OF_ROLE = {role: role for role in PUBLIC} | {"adj_close": "close", "ret_percent": "ret"}
_PLAIN_ROLES = ("shares", "share_code", "exchange_code", "dividend", "split_ratio")
FROM_FILE = "file "  # before a column's name, among a chunk's inputs


def split_formulas(options: ReadingOptions, all_by_default: bool) -> tuple[ReadingOptions, list[str]]:
    """Return the options without the formulas' names in their lists, and the formulas that are features.

    With `all_by_default`, each one is that is not excluded, unless `data.features` names some.
    """
    names = list(options.formulas or ())

    def among(items: list[int | str] | None) -> list[str]:
        return [name for name in names if name in (items or ())]

    def others(items: list[int | str] | None) -> list[int | str] | None:
        return None if items is None else [item for item in items if item not in names]

    chosen = (
        names
        if all_by_default and not among(options.features)
        else among(options.features) + among(options.extra_features)
    )
    lists = {key: others(getattr(options, key)) for key in ("features", "extra_features", "exclude")}
    features = [name for name in dict.fromkeys(chosen) if name not in among(options.exclude)]
    return replace(options, **lists), features  # type: ignore[arg-type]


@dataclass
class OwnFormulas:
    """The user's formulas for one file. `parse` fills in their nodes, and what they need of the file."""

    options: ReadingOptions
    features: list[str]  # the formulas that the model reads
    joined: list[str]  # every column of `data.join`
    graph: Graph = field(default_factory=Graph)
    nodes: dict[str, Node] = field(default_factory=dict)
    file_columns: list[str] = field(default_factory=list)
    joined_columns: list[str] = field(default_factory=list)
    sector_column: str | None = None  # of words or codes, unless it `has_sic`
    has_sic: bool = False

    def parse(self, header: Header, roles: Roles, available: set[str] | None, is_trained: bool) -> None:
        """Parse all the formulas. `available` are a price file's roles, and None for a feature file."""
        formulas = self.options.formulas or {}

        def resolve(name: str, is_marked: bool) -> Node:
            is_column = header.lookup(name) or self._joined(name) or (available is not None and name.lower() in PUBLIC)
            if name in formulas and not (is_marked and is_column):
                return self.graph.formula(name, formulas[name], resolve)
            return self._node(name, is_marked, header, roles, available)

        for name in formulas:
            if not is_trained:
                self._require_free(name, header, is_price_file=available is not None)
            node = self.graph.formula(name, formulas[name], resolve)
            if node.stage and "date" not in roles:
                raise header.error(f"the formula {name!r} compares a date's stocks", "Name --data.date_column.")
            if name in self.features:
                self.nodes[name] = node

    @property
    def from_columns(self) -> list[str]:
        """The features that read a column of the user's own, and so may hold whatever that does."""
        own = {*self.joined_columns, *(FROM_FILE + name for name in self.file_columns)}
        return [name for name, node in self.nodes.items() if node.columns & own]

    @property
    def all_file_columns(self) -> list[str]:
        return [*self.file_columns, *filter(None, [self.sector_column])]

    def inputs(self, values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return the formulas' inputs among a chunk's columns."""
        inputs = {FROM_FILE + name: values[name] for name in self.file_columns}
        if self.sector_column:
            sector = values[self.sector_column]
            inputs[SECTOR] = division_numbers(sector) if self.has_sic else sector
        return inputs

    def _node(self, name: str, is_marked: bool, header: Header, roles: Roles, available: set[str] | None) -> Node:
        column = header.lookup(name)
        role = next((role for role, each in roles.items() if each == column), None)
        names_a_label = is_label_name(name) or simple_name(name) in (*LABEL_LIKE_NAMES, "forwardreturn")
        if names_a_label or role == "forward_return" or (column and column == header.lookup(self.options.label or "")):
            raise BadName(f"{name!r} is the outcome, which is not known on its row's date. Leave it out")
        if name.lower() == SECTOR and not self._joined(name):
            return self._sector(header)
        if available is not None:
            is_built_in = name in ALL_BUILT_IN and not (column and (is_marked or self._is_own_feature(column)))
            if name.lower() in PUBLIC or role in _INPUT_OF_ROLE:
                input_name = name.lower() if name.lower() in PUBLIC else _INPUT_OF_ROLE[str(role)]
                if input_name == VWAP and column:
                    self._read(column)
                    available = {*available, VWAP}
                return _possible(name, self.graph.column(input_name), available)
            if is_built_in and not self._joined(name):
                return _possible(name, built_in_node(self.graph, name), available)
            if role and role not in _PLAIN_ROLES:
                raise BadName(f"{name!r} only serves to read the prices, and may tell of later events. Leave it out")
        if joined := self._joined(name):
            self.joined_columns += [] if joined in self.joined_columns else [joined]
            return self.graph.column(joined)
        if column and role not in ("id", "date"):
            if column in header_codes(header):
                raise BadName(f"{name!r} holds today's value on every date. Use each date's own, such as SICCD")
            return self._read(column)
        known = [*header.names, *self.joined, *(self.options.formulas or ())]
        known += [*PUBLIC, *ALL_BUILT_IN] if available is not None else []
        raise BadName(f"there is no column of numbers or feature {name!r}.{suggestion(name, known)} Check the name")

    def _is_own_feature(self, column: str) -> bool:
        return column in (self.options.extra_features or ())

    def _read(self, column: str) -> Node:
        self.file_columns += [] if column in self.file_columns else [column]
        return self.graph.column(FROM_FILE + column)

    def _joined(self, name: str) -> str | None:
        return next((each for each in self.joined if fold_name(each) == fold_name(name)), None)

    def _sector(self, header: Header) -> Node:
        usable = {simple_name(name): name for name in header.names if name not in header_codes(header)}
        found = next((name for name in (*_SECTOR_NAMES, *_SIC_NAMES) if name in usable), None)
        if found is None:
            raise BadName("the file has no column `sector` or SICCD. Give a joined one, as in sector_mean(x, industry)")
        self.sector_column = usable[found]
        self.has_sic = found in _SIC_NAMES
        return self.graph.column(SECTOR)

    def _require_free(self, name: str, header: Header, is_price_file: bool) -> None:
        others = [each for each in self.options.formulas or () if each != name]
        taken = [*header.names, *self.joined, *others, "id", "date", "forward_return", "eligible"]
        taken += [*PUBLIC, *ALL_BUILT_IN] if is_price_file else []
        if is_label_name(name) or name.casefold() in {each.casefold() for each in taken}:
            raise UserError(f"--data.formulas: {name!r} is the name of a column, a label or a feature. Choose another.")


def _possible(name: str, node: Node, available: set[str]) -> Node:
    lacking = sorted({role for column in node.columns for role in NEEDS[column]} - available)
    if lacking:
        raise BadName(f"{name!r} needs a column for {' and '.join(lacking)}. Export that, or name it with data.columns")
    return node
