"""Figures that need no display, in one style."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import matplotlib
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from stocklstm.common.storage import write_bytes

COLOURS = ["#1f6fb2", "#d9772b", "#3d9160", "#a0527d", "#7a7a7a", "#c2a02e", "#4fa8b8"]
_STYLE: dict[Any, Any] = {
    "axes.formatter.useoffset": False,  # losses differ in the fourth digit, and an offset would hide the first three
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "font.size": 9,
    "legend.frameon": False,
    "text.parse_math": False,  # a $ in a user's name stays text
}


@contextmanager
def new_figure(width: float, height: float, layout: Literal["constrained"] | None = "constrained") -> Iterator[Figure]:
    """Give a figure in our style. Draw and save it inside the block: some of the style is applied only when saving."""
    with matplotlib.rc_context(_STYLE):
        yield Figure((width, height), dpi=130, layout=layout)


def png_bytes(figure: Figure) -> bytes:
    content = io.BytesIO()
    # `savefig` would draw the figure twice, to lay it out first.
    FigureCanvasAgg(figure).print_png(content, metadata={"Software": None})
    return content.getvalue()


def save_png(figure: Figure, path: Path) -> None:
    write_bytes(path, png_bytes(figure))
