import subprocess
import sys

_IMPORT_ALL = """
import importlib, pkgutil, sys
import stocklstm.evaluation
for module in pkgutil.iter_modules(stocklstm.evaluation.__path__, "stocklstm.evaluation."):
    importlib.import_module(module.name)
print(*sys.modules)
"""


def test_the_evaluation_imports_neither_torch_nor_lightning_nor_the_windows():
    process = subprocess.run([sys.executable, "-c", _IMPORT_ALL], capture_output=True, text=True, check=True)
    imported = set(process.stdout.split())
    assert "stocklstm.evaluation.evaluate" in imported
    assert imported & {"torch", "lightning", "stocklstm.data"} == set()
