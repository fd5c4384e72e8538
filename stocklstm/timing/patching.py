"""Replace an attribute for a while."""

from contextlib import ExitStack
from typing import Any


def patch(undo: ExitStack, owner: Any, name: str, replacement: Any) -> None:
    """Closing `undo` puts back what `owner` had, or lets it inherit again. Someone else's later patch is left."""

    def restore() -> None:
        if vars(owner).get(name) is replacement:
            setattr(owner, name, own) if own else delattr(owner, name)

    own = vars(owner).get(name)
    setattr(owner, name, replacement)
    undo.callback(restore)
