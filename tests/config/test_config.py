"""Config files, and the pages that are built from the options' declarations."""

import re
import runpy
from pathlib import Path

import pytest
import yaml
from helpers import ROOT, saved

from stocklstm.config.parsing import parse_settings


def test_configs_stack_and_print(capsys):
    saved("data:\n  val_start: 2012-01-01\nmodel.learning_rate: 1e-3\n".encode("utf-16"), "mine.yaml")
    words = ["--config", "original", "--config", "mine.yaml", "--data.look_back=9", "--data.date_format=%d/%m/%Y"]
    with pytest.raises(SystemExit):
        parse_settings("fit", [*words, "--print_config"])
    printed = yaml.safe_load(capsys.readouterr().out)
    assert printed["data"]["batch_size"] == 131072
    assert printed["data"]["look_back"] == 9
    assert printed["data"]["val_start"] == "2012-01-01"
    assert printed["data"]["date_format"] == "%d/%m/%Y"
    assert printed["model"]["learning_rate"] == 0.001


def test_only_what_differs_from_the_defaults_can_be_printed(capsys):
    with pytest.raises(SystemExit):
        parse_settings("fit", ["--data.look_back=9", "--trainer.benchmark=true", "--print_config=skip_default"])
    assert yaml.safe_load(capsys.readouterr().out) == {"data": {"look_back": 9}, "trainer": {"benchmark": True}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("data:\n  look_back: 5\n  lookback: 6\n", "line 3: unknown option 'data.lookback'"),
        ("data:\n  look_back: five\n", "line 2: --data.look_back cannot be five"),
        ("data:\n  look_back: 5\ndata:\n  shuffle: false\n", "line 3: 'data' is already set on line 1"),
        ("data:\n\tlook_back: 5\n", "line 2: not valid YAML"),
        ("data:\n  look_back:\n", "line 2: --data.look_back has no value"),
        ("data:\n  shuffle: true\n  look_back: 0\n", "line 3: --data.look_back is 0"),
        ("config: bad.yaml\n", "it names itself"),
        ("data:\n  features: &a [*a]\n", "expand without bound"),
        ('data:\n  look_back: !!int "a"\n', "not valid YAML"),
        ("- a list\n", "not a config"),
        ("format_version: 2\n", "Upgrade stocklstm"),
    ],
)
def test_bad_configs_name_the_line(command, content, message):
    assert re.search(f"bad.yaml.*{message}", command("fit", "--config", saved(content, "bad.yaml"), status=2))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_config_in_any_usual_encoding(encoding):
    saved("name: société".encode(encoding), "mine.yaml")
    assert parse_settings("fit", ["--config=mine.yaml"]).name == "société"


def test_the_options_page_is_what_the_declarations_give():
    page = runpy.run_path(str(ROOT / "scripts/options_page.py"))["page"]()
    assert (ROOT / "docs/options.md").read_text(encoding="utf-8") == page, "Run: python scripts/options_page.py"


@pytest.mark.parametrize(
    ("name", "listed", "unlisted"),
    [
        ("fit", "model.learning_rate trainer.max_epochs data.path", "output folds"),
        ("prepare", "json data.encoding data.look_back", "model. trainer. patience data.batch_size ckpt_path"),
        ("predict", "output ckpt_path data.scoring trainer.accelerator", "model.learning_rate trainer.max_ patience"),
        ("report", "costs against data.path model.network", "model.learning_rate folds ckpt_path"),
        ("sweep", "search jobs model.hidden_size", "ckpt_path folds"),
    ],
)
def test_help_lists_only_what_a_command_uses(command, name, listed, unlisted):
    flags = " ".join(re.findall(r"^  (--\S+)", command(name, "--help") and command.output.out, re.MULTILINE))
    assert [key for key in f"{listed} {unlisted}".split() if f"--{key}" in flags] == listed.split()


def test_a_config_may_name_another_and_a_file_for_a_section():
    saved("data:\n  look_back: 7\n", "inner.yaml")
    saved("hidden_size: 9", "model.yaml")
    settings = parse_settings("fit", ["-c", str(saved("config: inner.yaml\nmodel: model.yaml\n", "outer.yaml"))])
    assert (settings.data.look_back, settings.model.hidden_size) == (7, 9)


def test_a_mistake_in_a_callback_names_its_own_file_and_line(command):
    Path("a.yaml").write_text("name: €\ntrainer:\n  callbacks: [{class_path: lightning.Nope}]\n", encoding="utf-8")
    output = command("fit", "--config=a.yaml", "--data.shuffle", "-c", "cpu", status=2)
    assert "a.yaml, line 3" in output and "no attribute 'Nope'" in output
