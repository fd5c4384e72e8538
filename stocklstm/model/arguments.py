"""From StockLSTM's arguments to its options, which `ModelOptions` alone declares."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import fields
from typing import Any

from stocklstm.config.options import ModelOptions
from stocklstm.errors import UserError, suggestion
from stocklstm.model.networks.custom import named_by_checkpoint
from stocklstm.storage import plain

_is_loading = ContextVar("is_loading", default=False)


@contextmanager
def loading_checkpoint(network_is_given: bool) -> Iterator[None]:
    """Tell StockLSTM's constructor that its arguments come from a checkpoint, since Lightning does not say so."""
    loading = _is_loading.set(True)
    naming = named_by_checkpoint.set(not network_is_given)
    try:
        yield
    finally:
        named_by_checkpoint.reset(naming)
        _is_loading.reset(loading)


def known_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Refuse an unknown option. One from a checkpoint is dropped instead, since a subclass may have saved it."""
    names = _option_names()
    unknown = [name for name in given if name not in names]
    if unknown and not _is_loading.get():
        raise UserError(f"StockLSTM has no option {unknown[0]!r}.{suggestion(unknown[0], names)}")
    return {name: value for name, value in given.items() if name in names}


def options_in(hparams: Mapping[str, Any]) -> ModelOptions:
    """The options among `hparams`, with their values checked. A missing option gets its default."""
    return ModelOptions(**{name: plain(hparams[name]) for name in _option_names() if name in hparams})


def complete_hparams(hparams: Mapping[str, Any], options: ModelOptions) -> dict[str, Any]:
    """`hparams` with every option added. Values become plain ones, since `weights_only` loads no others."""
    every_option = {name: getattr(options, name) for name in _option_names()}
    return {name: plain(value) for name, value in {**hparams, **every_option}.items()}


def _option_names() -> list[str]:
    return [each.name for each in fields(ModelOptions)]
