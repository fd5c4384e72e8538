import re

from helpers import ROOT


def test_the_architecture_page_names_files_that_exist():
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    named = re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", page)
    assert len(named) > 30
    assert [name for name in named if not (ROOT / "stocklstm" / name).exists() and not (ROOT / name).exists()] == []
