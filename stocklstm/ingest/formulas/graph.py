"""Parse formulas into one graph, in which what several of them share is a single node.

Python's parser reads the text, and nothing is ever executed. No operator can reach a later row.
"""

import ast
import math
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from stocklstm.common.errors import UserError, suggestion
from stocklstm.ingest.formulas.operators import ALL_STOCKS, OPERATORS, Operator

COLUMN = "column"
NUMBER = "number"
SECTOR = "sector"
_MOST_CHARACTERS = 2000
_MOST_DEPTH = 100
_MOST_NODES = 20_000
_LONGEST_WINDOW = 10_000
_SIGNS = {
    ast.Add: "Add",
    ast.Sub: "Sub",
    ast.Mult: "Mul",
    ast.Div: "Div",
    ast.Pow: "Power",
    ast.BitAnd: "And",
    ast.And: "And",
    ast.BitOr: "Or",
    ast.Or: "Or",
    ast.Gt: "Gt",
    ast.GtE: "Ge",
    ast.Lt: "Lt",
    ast.LtE: "Le",
    ast.Eq: "Eq",
    ast.NotEq: "Ne",
}
_SHOWN_CHARACTERS = 30


@dataclass(frozen=True, eq=False)
class Node:
    """A column, a number, or an operator on other nodes. Equal nodes of one graph are the same object."""

    operator: str
    inputs: tuple["Node", ...] = ()
    constants: tuple[Any, ...] = ()  # the column's name, the number, or the operator's plain numbers

    @property
    def needs_all_stocks(self) -> bool:
        return self.operator in OPERATORS and OPERATORS[self.operator].reads == ALL_STOCKS

    @cached_property
    def depth(self) -> int:
        return 1 + max((each.depth for each in self.inputs), default=0)

    @cached_property
    def stage(self) -> int:
        """How many times over all stocks must be gathered to compute it."""
        return self.needs_all_stocks + max((each.stage for each in self.inputs), default=0)

    @cached_property
    def rows_before(self) -> float:
        """How many earlier rows it depends on. That may be all, which is infinity."""
        own = OPERATORS[self.operator].rows_before(*self.constants) if self.inputs else 0
        return own + max((each.rows_before for each in self.inputs), default=0)

    @cached_property
    def columns(self) -> frozenset[str]:
        return frozenset(self.constants if self.operator == COLUMN else ()).union(*(x.columns for x in self.inputs))


class BadName(Exception):
    """A formula names something that it cannot have. The message gives the cause and a fix."""


# From a name, and whether it was marked as a column's with $ or quotes, to its node.
Resolver = Callable[[str, bool], Node]


class Graph:
    """The nodes of some formulas."""

    def __init__(self) -> None:
        self._nodes: dict[tuple[Any, ...], Node] = {}
        self._parsed: dict[str, Node] = {}
        self._open: list[str] = []
        self.depth = 0  # of the part that is being parsed

    @property
    def size(self) -> int:
        return len(self._nodes)

    def column(self, name: str) -> Node:
        return self.node(COLUMN, (), (name,))

    def formula(self, name: str, text: str, resolve: Resolver) -> Node:
        """Return a formula's node. `resolve` may ask for other formulas."""
        if name in self._open:
            raise BadName(f"{name!r} would be defined by itself ({' > '.join([*self._open, name])}). Break that circle")
        if name not in self._parsed:
            self._open.append(name)
            self._parsed[name] = _Parser(self, name, text, resolve).parse()
            self._open.pop()
        return self._parsed[name]

    def node(self, operator: str, inputs: tuple[Node, ...], constants: tuple[Any, ...] = ()) -> Node:
        return self._nodes.setdefault((operator, inputs, constants), Node(operator, inputs, constants))


def in_order(outputs: Iterable[Node], is_known: Callable[[Node], bool]) -> list[Node]:
    """Return the nodes that the outputs need, each after its inputs. Those of a known node are not needed."""
    order: dict[Node, None] = {}

    def visit(node: Node) -> None:
        if node not in order:
            for each in () if is_known(node) else node.inputs:
                visit(each)
            order[node] = None

    for output in outputs:
        visit(output)
    return list(order)


class _Parser:
    """Turns one formula into nodes, or into an error that names the place."""

    def __init__(self, graph: Graph, name: str, text: str, resolve: Resolver) -> None:
        self._graph = graph
        self._name = name
        self._text = " ".join(text.splitlines()).strip()
        self._resolve = resolve

    def parse(self) -> Node:
        if len(self._text) > _MOST_CHARACTERS:
            raise self._error(_MOST_CHARACTERS, f"it is over {_MOST_CHARACTERS:,} characters. Split it into formulas")
        if "#" in self._text:
            raise self._error(self._text.index("#"), "a formula has no comments. Remove that")
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(self._text.replace("$", "_"), mode="eval")  # so every place stays the same
        except SyntaxError as error:
            place = (error.offset or len(self._text) + 1) - 1
            raise self._error(place, f"it cannot be read ({error.msg}). Check the brackets and the signs") from None
        except (RecursionError, MemoryError, ValueError):
            raise self._error(0, "it cannot be read. Check the brackets and the signs") from None
        node = self._series(tree.body)
        if not node.columns:
            raise self._error(0, "it names no column, and so is a constant. Use one, such as $close")
        return node

    def _series(self, part: ast.expr) -> Node:
        graph = self._graph
        graph.depth += 1
        try:
            node = self._read(part) if graph.depth <= _MOST_DEPTH else None
        finally:
            graph.depth -= 1
        if node is None or node.depth > _MOST_DEPTH:
            raise self._error(part, f"it is over {_MOST_DEPTH} operators deep, with the formulas in it. Simplify it")
        if graph.size > _MOST_NODES:
            raise self._error(part, f"the formulas have over {_MOST_NODES:,} different parts. Give fewer")
        return node

    def _read(self, part: ast.expr) -> Node:
        number = _plain_number(part)
        if number is not None:
            return self._graph.node(NUMBER, (), (number,))
        match part:
            case ast.Name(id=name):
                is_marked = self._text[self._place(part)] == "$"
                return self._named(part, name[is_marked:], is_marked)
            case ast.Constant(value=str(name)):
                return self._named(part, name, True)
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]) if type(sign) in _SIGNS:
                return self._apply(_SIGNS[type(sign)], left, right)
            case ast.BoolOp(sign, [first, *others]):
                return self._apply(_SIGNS[type(sign)], first, *others)
            case ast.UnaryOp(ast.USub(), operand):
                return self._graph.node("Mul", (self._series(operand), self._graph.node(NUMBER, (), (-1.0,))))
            case ast.UnaryOp(ast.UAdd(), operand):
                return self._series(operand)
            case ast.UnaryOp(_, operand):
                return self._apply("Not", operand)
            case ast.Call(ast.Name(id=name)):
                return self._call(part, name)
            case ast.Compare():
                raise self._error(part, "compare two things at a time, each pair in brackets, as in (a > b) & (c > d)")
            case ast.BinOp(op=ast.BitXor()):
                raise self._error(part, "^ is no operator. Write a power with **")
        raise self._error(part, "a formula has only numbers, names, + - * / **, comparisons and operators. Remove this")

    def _apply(self, operator: str, first: ast.expr, *others: ast.expr) -> Node:
        node = self._series(first)
        for other in others:
            node = self._graph.node(operator, (node, self._series(other)))
            _ = node.depth  # worked out now, so that a long chain cannot recurse
        return node if others else self._graph.node(operator, (node,))

    def _named(self, part: ast.expr, name: str, is_marked: bool) -> Node:
        try:
            return self._resolve(name, is_marked)
        except BadName as error:
            raise self._error(part, str(error)) from None

    def _call(self, call: ast.Call, name: str) -> Node:
        operator = OPERATORS.get(name)
        if operator is None:
            twin = next((each for each in OPERATORS if each.casefold() == name.casefold()), None)
            hint = f" Write {twin}." if twin else suggestion(name, OPERATORS)
            raise self._error(call, f"there is no operator {name!r}.{hint} docs/formulas.md lists them")
        arguments = list(call.args)
        keywords = {each.arg: each.value for each in call.keywords}
        if "min_periods" in operator.numbers:
            arguments.append(keywords.pop("min_periods", ast.Constant(1, col_offset=0)))
        lacks_sector = operator.series[-1] == SECTOR and len(arguments) == 1
        count = len(operator.series)
        if keywords or len(arguments) + lacks_sector != count + len(operator.numbers):
            hint = " For the larger or smaller of two, use Greater or Less." if name in ("Max", "Min") else ""
            raise self._error(call, f"{name} has other arguments.{hint} Write it as {operator.usage(name)}")
        series = [self._series(each) for each in arguments[:count]]
        if lacks_sector:
            series.append(self._named(call, SECTOR, False))
        numbers = [
            self._number(name, operator, *pair) for pair in zip(operator.numbers, arguments[count:], strict=True)
        ]
        if numbers[-1:] and "min_periods" in operator.numbers and 0 < numbers[0] < numbers[-1]:
            raise self._error(call, "min_periods is more than the window holds. Lower it")
        return self._graph.node(name, tuple(series), tuple(numbers))

    def _number(self, name: str, operator: Operator, role: str, part: ast.expr) -> float:
        number = _plain_number(part)
        if number is None:
            hint = " For the larger or smaller of two, use Greater or Less." if name in ("Max", "Min") else ""
            raise self._error(part, f"{role} must be a plain number.{hint} Write it as {operator.usage(name)}")
        if role == "share":
            if not 0 <= number <= 1:
                raise self._error(part, "a quantile is a share. Give one from 0 to 1")
            return number
        if number < 0:
            raise self._error(part, "a negative number of rows would read the future. Give a positive one")
        if role == "span" and 0 < number <= _LONGEST_WINDOW:
            return number
        least = 1 if role != "N" else operator.least_window
        if not (number.is_integer() and (least <= number <= _LONGEST_WINDOW or (role, number) == ("N", 0))):
            raise self._error(part, f"{role} is {number:g}. Give a whole number from {least} to {_LONGEST_WINDOW:,}")
        return int(number)

    def _place(self, part: ast.expr) -> int:
        return len(self._text.encode()[: part.col_offset].decode())  # Python counts bytes

    def _error(self, where: ast.expr | int, cause: str) -> UserError:
        place = where if isinstance(where, int) else self._place(where)
        rest = self._text[place : place + _SHOWN_CHARACTERS]
        shown = f"character {place + 1} ({rest!r})" if rest else "its end"
        return UserError(f"--data.formulas: in {self._name!r}, at {shown}: {cause}.")


def _plain_number(part: ast.expr) -> float | None:
    sign = 1
    if isinstance(part, ast.UnaryOp) and isinstance(part.op, ast.USub):
        sign, part = -1, part.operand
    if not isinstance(part, ast.Constant) or not isinstance(part.value, int | float):
        return None
    return sign * (float(part.value) if part.value < 1e308 else math.inf)
