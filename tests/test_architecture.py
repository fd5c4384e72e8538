"""The rules of docs/architecture.md that import-linter cannot check."""

import ast
import re

import pytest
from helpers import ROOT

PACKAGE = ROOT / "stocklstm"
INTERNALS = {"lightning_internals.py", "torch_internals.py"}
LIBRARIES = {"torch", "torchmetrics", "lightning", "lightning_fabric", "pytorch_lightning"}
# Lightning promises nothing about these, though their names have no underscore.
LIGHTNINGS_LOOPS = {
    "fit_loop",
    "validate_loop",
    "test_loop",
    "predict_loop",
    "epoch_loop",
    "val_loop",
    "batch_progress",
    "epoch_progress",
    "optim_progress",
    "recorded_durations",
    "launcher",
}
# Python documents these, in `sys`, `os` and named tuples, though their names have an underscore.
DOCUMENTED = {"_getframe", "_current_frames", "_exit", "_asdict", "_fields", "_make", "_replace"}
TAKE_A_NAME = {"getattr", "setattr", "hasattr", "delattr", "patch", "attrgetter"}


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in DOCUMENTED


def own_private_names(tree):
    """The attributes that this module's classes define: as methods, in their bodies, or on `self` or `cls`."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and is_self(node.value):
            names.add(node.attr)
        if isinstance(node, ast.ClassDef):
            for statement in node.body:
                names |= names_bound_by(statement)
    return names


def names_bound_by(statement):
    if isinstance(statement, ast.FunctionDef):
        return {statement.name}
    if isinstance(statement, ast.AnnAssign):
        return {ast.unparse(statement.target)}
    if isinstance(statement, ast.Assign):
        return {ast.unparse(target) for target in statement.targets}
    return set()


def is_self(node):
    return ast.unparse(node) in ("self", "cls", "super()")


def is_text(node):
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def attributes_named_by(node):
    """The attributes of another object that this node reaches, with a dot or by a string."""
    if isinstance(node, ast.Attribute) and not is_self(node.value):
        return [node.attr]
    if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] in TAKE_A_NAME:
        return [argument.value for argument in node.args if is_text(argument)]
    if isinstance(node, ast.Subscript) and is_text(node.slice):
        container = ast.unparse(node.value)
        if container.startswith("vars(") or container.endswith(".__dict__"):
            return [node.slice.value]
    return []


def paths_imported_by(node):
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom) and node.level == 0:
        return [f"{node.module}.{alias.name}" for alias in node.names]
    return []


def is_private_import(path):
    library, *parts = path.split(".")
    return library in LIBRARIES and any(is_private(part) or part == "loops" for part in parts)


def private_uses(source):
    """The line and the name of each use of something that its owner may change without notice."""
    tree = ast.parse(source)
    own = own_private_names(tree)
    uses = set()
    for node in ast.walk(tree):
        for name in attributes_named_by(node):
            if name in LIGHTNINGS_LOOPS or (is_private(name) and name not in own):
                uses.add((node.lineno, name))
        for path in paths_imported_by(node):
            if is_private_import(path):
                uses.add((node.lineno, path))
        # A checkpoint holds the loops' state under their names, such as "epoch_loop.batch_progress".
        if is_text(node) and set(node.value.split(".")) & LIGHTNINGS_LOOPS:
            uses.add((node.lineno, node.value))
    return sorted(uses)


def test_private_names_are_used_only_in_the_two_modules_for_them():
    found = {}
    for file in PACKAGE.rglob("*.py"):
        uses = private_uses(file.read_text("utf-8"))
        if uses:
            found[file.relative_to(PACKAGE).as_posix()] = uses
    assert {name: uses for name, uses in found.items() if name not in INTERNALS} == {}
    assert found.keys() == INTERNALS


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("torch._foreach_add_(steps, 1)", "_foreach_add_"),
        ("torch._C.__file__", "_C"),
        ("if lstm._forward_hooks: pass", "_forward_hooks"),
        ("self.trainer._logger_connector.on_batch_end()", "_logger_connector"),
        ("module._current_fx_name = None", "_current_fx_name"),
        ("getattr(optimizer, '_step_count', 0)", "_step_count"),
        ("patch(undo, loader, '_get_iterator', ours)", "_get_iterator"),
        ("vars(module)['_modules']", "_modules"),
        ("module.__dict__['_buffers']", "_buffers"),
        ("import torch._dynamo", "torch._dynamo"),
        ("from torch import _C as native", "torch._C"),
        ("from torch.utils.data._utils import fetch", "torch.utils.data._utils.fetch"),
        ("def late():\n    from lightning.pytorch.loops import fetchers", "lightning.pytorch.loops.fetchers"),
        ("self.trainer.fit_loop.max_epochs = 1", "fit_loop"),
        ("getattr(trainer, 'predict_loop')", "predict_loop"),
        ("checkpoint['loops']['fit_loop']", "fit_loop"),
        ("state['epoch_loop.state_dict']", "epoch_loop.state_dict"),
    ],
)
def test_a_planted_use_is_caught(source, name):
    assert [found for _, found in private_uses(source)] == [name]


def test_our_own_private_names_and_pythons_documented_ones_pass():
    source = """
from torch import __version__
from stocklstm.data import _helper

class Cluster(Base):
    _was_launched = False

    def __init__(self, size):
        super()._prepare()
        self._size = self._inherited(size)

    def same_as(self, other):
        "Lightning's fit_loop may be spoken of."
        Cluster._was_launched = True
        return other._size == self._size and sys._getframe(1) and other.__class__
"""
    assert private_uses(source) == []


def test_the_architecture_page_names_files_that_exist():
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    named = re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", page)
    assert len(named) > 30
    assert [name for name in named if not (PACKAGE / name).exists() and not (ROOT / name).exists()] == []
