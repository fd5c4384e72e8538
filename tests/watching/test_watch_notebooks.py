"""What runs of a notebook's magics, and what is said to be skipped."""

import json
from pathlib import Path

import pytest

from stocklstm.watching.inside.notebook import compile_cells


def run_cell(source):
    Path("a.ipynb").write_text(json.dumps({"cells": [{"cell_type": "code", "source": source}]}))
    names = {"x": 0}
    exec(*compile_cells(Path("a.ipynb")), names)
    return names["x"]


@pytest.mark.parametrize(
    "source",
    [
        "%%time\nx += 2",
        "\n# train\n%%time \r\nx += 2",
        "%%time\n  x += 1\n  x += 1",
        "%%timeit -n 1 -r1 x = 1\nx += 1",
        "%%capture --no-stderr\n%%time\nx += 2",
        "%%prun -s cumulative -l 10 -q\nx += 2",
        "%time x += 2",
        "x = %time abs(-2)",
        "for _ in 'ab':\n    %timeit -n1 -r 1 x += 1",
        "%prun -s tottime x = max(1,\n    2)",
        "%%time\nx = (5\n  % 3)",
        "%time x = 1\nx += '''\n%time\n!'''.count('%')",
    ],
)
def test_python_under_a_magic_runs_once_with_no_warning(capsys, source):
    assert run_cell(source) == 2
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("source", "x", "said"),
    [
        ("%%bash\nx=2", 0, "all of it, since it begins with %%bash"),
        ("# set up\n%%writefile a.py\nx = 2", 0, "%%writefile"),
        ("%%capture output\nx = 2", 2, "`output`"),
        ("%%time\n!echo don't \\\n  stop\nx = 2", 2, "!echo don't"),
        ("files = !ls\nx = 2", 2, "files = !ls"),
        ("if not x:\n    %cd data\nx = 2", 2, "%cd data"),
        ("len?\nx = 2", 2, "len?"),
    ],
)
def test_all_that_is_skipped_is_named(capsys, source, x, said):
    assert run_cell(source) == x
    (warning,) = capsys.readouterr().err.splitlines()
    assert "a.ipynb cell 1" in warning
    assert said in warning


def test_a_real_syntax_error_keeps_its_line():
    with pytest.raises(SyntaxError) as raised:
        run_cell("%%time\n%time x = 1\nx = = 2")
    assert raised.value.lineno == 3
