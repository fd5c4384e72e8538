"""`stocklstm.report` is a public function, and also the name of a package."""

import importlib
import inspect
import sys

import pytest


@pytest.mark.parametrize("first", ["stocklstm", "stocklstm.report", "stocklstm.report.command"])
def test_the_name_is_the_function_whatever_was_imported_first(monkeypatch, first):
    # Only these are imported afresh, and are put back afterwards. The rest would take seconds.
    for name in ("stocklstm", "stocklstm.report", "stocklstm.report.command"):
        importlib.import_module(name)
    for name in ("stocklstm", "stocklstm.report", "stocklstm.report.command"):
        monkeypatch.delitem(sys.modules, name)

    importlib.import_module(first)
    package = importlib.import_module("stocklstm")
    assert inspect.isfunction(package.report)
    assert package.report is importlib.import_module("stocklstm.report.command").report
