"""Doubts: what a conversion found in the data that can make the answer wrong.

One with a `fix` is refused unless `data.accept` names it. One without has been read in a safe way, or is beyond
mending. Either kind is repeated below a report's answer. `DOUBTS` in the options lists their names.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from stocklstm.common import console
from stocklstm.common.errors import UserError

ADJUSTED_PRICES = "adjusted_prices"  # it matters only with a filter on price


@dataclass(frozen=True)
class Doubt:
    name: str
    finding: str  # whole sentences, which name the rows and say what goes wrong
    fix: str = ""  # whole sentences too

    def in_words(self) -> str:
        """Return the doubt as it stands below an answer."""
        return f"{self.finding} (Taken on as the doubt `{self.name}`.)" if self.fix else self.finding


def require_accepted(source: str, doubts: Sequence[Doubt], accepted: Collection[str]) -> None:
    """Refuse a file whose doubts have a fix, unless the user has taken them on."""
    open_doubts = [doubt for doubt in doubts if doubt.fix and doubt.name not in accepted]
    if not open_doubts:
        return
    names = dict.fromkeys([*accepted, *(doubt.name for doubt in open_doubts)])
    option = console.command_line(f"--data.accept=[{','.join(names)}]")
    causes = "\n".join(f"{doubt.finding} {doubt.fix}" for doubt in open_doubts)
    raise UserError(f"{source}: {causes}\nTo go on all the same, add {option}. Every report will then say so.")
