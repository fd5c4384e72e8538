"""Compute a graph of formulas for some whole stocks."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from stocklstm.common.threads import side_by_side
from stocklstm.ingest.external_sort import first_rows, group_starts
from stocklstm.ingest.formulas.graph import COLUMN, NUMBER, Node, in_order
from stocklstm.ingest.formulas.operators import OPERATORS, OWN_PAST

PIECE_ROWS = 1 << 16  # computed at once, so that the parts of a formula stay in the processor's cache


def compute(
    outputs: Sequence[Node],
    firm: np.ndarray,
    columns: dict[str, np.ndarray],
    known: dict[Node, np.ndarray] | None = None,
    dtype: type = np.float32,
) -> np.ndarray:
    """Return the outputs as [outputs, rows], for the rows of some whole stocks. Nodes across stocks must be `known`."""
    known = known or {}
    nodes = in_order(outputs, lambda node: node.needs_all_stocks)
    uses = Counter(each for node in nodes if node not in known for each in node.inputs)
    places: dict[Node, list[int]] = {}
    for place, output in enumerate(outputs):
        places.setdefault(output, []).append(place)
    found: np.ndarray = np.empty((len(outputs), len(firm)), dtype)

    def fill(rows: slice) -> None:
        first_row = first_rows(firm[rows])
        values: dict[Node, np.ndarray] = {}
        uses_left = uses.copy()
        for node in nodes:
            if node.operator == NUMBER:
                value = np.broadcast_to(np.float64(*node.constants), len(first_row))
            elif node.operator == COLUMN or node in known:
                value = np.asarray((known[node] if node in known else columns[node.constants[0]])[rows], np.float64)
            else:
                operator = OPERATORS[node.operator]
                context = [first_row] if operator.reads == OWN_PAST else []
                value = operator.compute(*context, *(values[each] for each in node.inputs), *node.constants)
                uses_left.subtract(node.inputs)
                for each in {*node.inputs}:
                    if not uses_left[each]:
                        del values[each]
            if uses_left[node]:
                values[node] = value
            for place in places.get(node, ()):
                found[place, rows] = value

    starts = group_starts(firm)
    starts = starts[group_starts(starts // PIECE_ROWS)]
    side_by_side(np.errstate(all="ignore")(fill), [slice(*pair) for pair in pairwise([*starts, len(firm)])])
    found[np.isinf(found)] = np.nan
    return found
