import inspect
import re
import runpy
from dataclasses import asdict, fields
from pathlib import Path

import pytest
import yaml
from helpers import ROOT, saved

from stocklstm import StockLSTM
from stocklstm.config.commands import COMMAND_OPTIONS
from stocklstm.config.options import SECTIONS, ModelOptions
from stocklstm.config.parser import Config


def test_configs_stack_and_print(capsys):
    saved("data:\n  val_start: 2012-01-01\nmodel.learning_rate: 1e-3\n".encode("utf-16"), "mine.yaml")
    with pytest.raises(SystemExit):
        Config(
            [
                "--config",
                "original",
                "--config",
                "mine.yaml",
                "--data.look_back=9",
                "--data.date_format=%d/%m/%Y",
                "--print_config",
            ]
        )
    printed = yaml.safe_load(capsys.readouterr().out)
    assert (printed["data"]["batch_size"], printed["data"]["look_back"], printed["model"]["learning_rate"]) == (
        131072,
        9,
        0.001,
    )
    assert (printed["data"]["val_start"], printed["data"]["date_format"]) == ("2012-01-01", "%d/%m/%Y")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("data:\n  look_back: 5\n  lookback: 6\n", "line 3: unknown option 'data.lookback'"),
        ("data:\n  look_back: five\n", "line 2: --data.look_back cannot be five"),
        ("data:\n  look_back: 5\ndata:\n  shuffle: false\n", "line 3: 'data' is already set on line 1"),
        ("data:\n\tlook_back: 5\n", "line 2: not valid YAML"),
        ("data:\n  look_back:\n", "line 2: --data.look_back has no value"),
        ("- a list\n", "not a config"),
        ("format_version: 2\n", "Upgrade stocklstm"),
    ],
)
def test_bad_configs_name_the_line(command, content, message):
    assert re.search(f"bad.yaml.*{message}", command("fit", "--config", saved(content, "bad.yaml"), status=2))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_config_in_any_usual_encoding(encoding):
    assert Config([f"--config={saved('name: société'.encode(encoding), 'mine.yaml')}"]).name == "société"


def test_every_option_is_declared_with_a_policy():
    for section in (*SECTIONS, *COMMAND_OPTIONS.values()):
        assert [each.name for each in fields(section) if "option" not in each.metadata] == []
    arguments = {name: each.default for name, each in inspect.signature(StockLSTM).parameters.items()}
    from_data = "num_features", "num_classes", "look_back", "longest_sequence", "target_scale"
    assert arguments == asdict(ModelOptions()) | dict.fromkeys(from_data)


def test_the_options_page_is_what_the_declarations_give():
    page = runpy.run_path(str(ROOT / "scripts/options_page.py"))["page"]()
    assert (ROOT / "docs/options.md").read_text(encoding="utf-8") == page, "Run: python scripts/options_page.py"


@pytest.mark.parametrize(
    ("name", "listed", "unlisted"),
    [
        ("fit", "model.learning_rate trainer.max_epochs data.path", "output folds"),
        ("prepare", "json data.encoding data.look_back", "model. trainer. patience data.batch_size ckpt_path"),
        ("predict", "output ckpt_path data.scoring trainer.accelerator", "model.learning_rate trainer.max_ patience"),
        ("sweep", "search jobs model.hidden_size", "ckpt_path folds"),
    ],
)
def test_help_lists_only_what_a_command_uses(command, name, listed, unlisted):
    flags = " ".join(re.findall(r"^  (--\S+)", command(name, "--help") and command.output.out, re.MULTILINE))
    assert [key for key in f"{listed} {unlisted}".split() if f"--{key}" in flags] == listed.split()


@pytest.mark.parametrize("words", [["--json"], ["--json", "true"], ["--json=true", "--model.dropout=0.1"]])
def test_a_switch_needs_no_value(words):
    assert Config([*words, "--data.look_back", "5"], "prepare")["json"] is True


def test_a_whole_section_can_be_given_at_once():
    config = Config(["--data={look_back: 4}", f"--model={saved('hidden_size: 9', 'model.yaml')}", "--data.exclude+=a"])
    assert (config["data.look_back"], config["model.hidden_size"], config["data.exclude"]) == (4, 9, ["a"])


def test_a_mistake_in_a_callback_names_its_own_file_and_line(command):
    Path("a.yaml").write_text("name: €\ntrainer:\n  callbacks: [{class_path: lightning.Nope}]\n", encoding="utf-8")
    output = command("fit", "--config=a.yaml", "--data.shuffle", "-c", "cpu", status=2)
    assert "a.yaml, line 3" in output and "no attribute 'Nope'" in output
