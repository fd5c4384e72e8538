"""Replace an attribute for a while."""

from contextlib import ExitStack
from typing import Any


def patch(undo: ExitStack, owner: Any, name: str, replacement: Any) -> None:
    """Closing `undo` puts back what `owner` had, or lets it inherit again.

    Unlike `unittest.mock.patch`, this leaves in place a patch that someone else has made since.
    """
    own_value = vars(owner).get(name)

    def restore() -> None:
        if vars(owner).get(name) is not replacement:
            return
        if own_value is None:
            delattr(owner, name)
        else:
            setattr(owner, name, own_value)

    setattr(owner, name, replacement)
    undo.callback(restore)
