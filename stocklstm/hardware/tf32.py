"""Turn TF32 off, or "32-true" would keep only 10 mantissa bits on an A100.

torch has an older and a newer set of flags for it. Once they disagree, reading an older one raises an error, and
Lightning reads them. So both sets are given the same values, whichever the user has set.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def without_tf32() -> Iterator[None]:
    backends: Any = torch.backends
    operations = (backends.cudnn.rnn, backends.cudnn.conv, backends.cuda.matmul, backends.mkldnn.matmul)
    newer_flags = [operation.fp32_precision for operation in operations]
    allows_tf32 = _older_flag(lambda: backends.cudnn.allow_tf32, default=True)
    matmul_precision = _older_flag(torch.get_float32_matmul_precision, default="highest")

    # Setting an older flag changes newer ones too, so the older go first.
    backends.cudnn.allow_tf32 = False
    torch.set_float32_matmul_precision("highest")
    for operation in operations:
        operation.fp32_precision = "ieee"
    try:
        yield
    finally:
        backends.cudnn.allow_tf32 = allows_tf32
        torch.set_float32_matmul_precision(matmul_precision)
        for operation, flag in zip(operations, newer_flags, strict=True):
            operation.fp32_precision = flag


def _older_flag(read: Callable[[], Any], default: Any) -> Any:
    try:
        return read()
    except RuntimeError:  # the user has set a newer flag, and has left this one alone
        return default
