import re

from helpers import ROOT

PRIVATE = r"fit_loop|epoch_loop|val_loop|_connector|batch_progress|recorded_durations|_current_fx_name|\.launcher"


def test_lightnings_private_state_is_used_in_one_module():
    sources = (ROOT / "stocklstm").rglob("*.py")
    assert [file.name for file in sources if re.search(PRIVATE, file.read_text("utf-8"))] == ["lightning_internals.py"]


def test_the_architecture_page_names_files_that_exist():
    named = re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", (ROOT / "docs/architecture.md").read_text("utf-8"))
    assert len(named) > 30
    assert [name for name in named if not (ROOT / "stocklstm" / name).exists() and not (ROOT / name).exists()] == []
