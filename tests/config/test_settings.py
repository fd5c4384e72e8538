"""Settings are typed and frozen, know their origins, and give any text back as it was."""

import dataclasses
import pickle
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, saved, words
from hypothesis import example, given, settings
from hypothesis import strategies as st

import stocklstm
from stocklstm import UserError
from stocklstm.config import commands
from stocklstm.config.assignments import Source
from stocklstm.config.commands import help_text
from stocklstm.config.declaration import ONE_COMMAND, option
from stocklstm.config.parsing import as_words, parse_settings
from stocklstm.config.settings import Settings
from stocklstm.training.python_calls import settings_of_call

LOOK_LIKE_SOMETHING_ELSE = ["1e-3", "007", "0x1F", "1_000", "1:30", ".5", "no", "True", "2020-01-01", "[a]", "{a: 1}"]
AWKWARD = ["📈", "a: b", "# c", " a ", "a\nb", "a\u2028b", "a\x85", "a\xa0", "\ufeffa", "'", '"', "*a", "-", "\udcff"]
TEXTS = st.text() | st.sampled_from([*LOOK_LIKE_SOMETHING_ELSE, *AWKWARD, "null", "~", "", "<<", "="])


def read_back(written):
    Path("config.yaml").write_text(written.as_yaml(), encoding="utf-8")
    return parse_settings("fit", ["--config=config.yaml"])


@settings(max_examples=120)
@given(TEXTS)
@example("null")
def test_any_text_survives_a_config_and_a_checkpoint(text):
    values = {
        "data.path": text,
        "data.label": text,
        "data.columns": {"close": text},
        "data.exclude": [f"{text}x", 3],
        "data.join": [{"path": text, "lag": 1}],
    }
    given_in_python = settings_of_call("fit", None, values)
    inherited = Settings.of("fit").inheriting(values)
    for each in (given_in_python, read_back(given_in_python), inherited):
        assert {key: each[key] for key in values} == values


@pytest.mark.parametrize("text", LOOK_LIKE_SOMETHING_ELSE + AWKWARD)
def test_a_word_for_a_text_option_stays_as_it_was_typed(text):
    typed = parse_settings("fit", [f"--name={text}", f"--data.exclude+=x{text}"])
    for each in (typed, read_back(typed), parse_settings("fit", as_words(typed))):
        assert (each.name, each.data.exclude) == (text, [f"x{text}"])


@pytest.mark.parametrize("text", ["1e-3", "007", "no", "📈", "1.50"])
def test_a_loggers_text_survives_too(text):
    words = ["--trainer.logger=CSVLogger", "--trainer.logger.save_dir=logs", f"--trainer.logger.name={text}"]
    assert read_back(parse_settings("fit", words)).trainer_arguments()["logger"].name == text


def test_a_config_that_holds_a_name_like_a_number_without_quotes_is_read():
    assert parse_settings("fit", ["-c", str(saved("name: 1e-3", "config.yaml"))]).name == "1e-3"


def test_a_run_under_an_emoji_with_a_name_like_a_number_loads_again(command, small_file, monkeypatch):
    Path("📈").mkdir()
    monkeypatch.chdir("📈")
    options = [*words(TINY), f"--data.path={saved(small_file.read_bytes())}", "--name=1e-3"]
    command("fit", *options)
    run = stocklstm.Run("runs/1e-3")
    assert len(stocklstm.predict(run)) > 0
    command("fit", f"--config={run.folder / 'config.yaml'}", "--ckpt_path=last", "--trainer.max_epochs=3")
    assert run.summary["epochs"] == 3


@pytest.mark.parametrize(
    ("key", "given_value", "expected"),
    [
        ("trainer.max_epochs", "2", 2),
        ("trainer.max_epochs", np.int64(2), 2),
        ("model.dropout", 0, 0.0),
        ("model.head_sizes", np.array([4, 2]), [4, 2]),
        ("data.features", "[a,5]", ["a", 5]),
        ("data.features", ["5", "007"], [5, "007"]),
        ("data.val_stride", "null", None),
        ("data.test_start", 20200102, "2020-01-02"),
        ("data.test_start", np.datetime64("2020-01-02"), "2020-01-02"),
        ("data.path", Path("a.csv"), "a.csv"),
        ("name", 2024, "2024"),
        ("seed_everything", True, True),
        ("trainer.limit_val_batches", 1.0, 1.0),
        ("trainer.val_check_interval", "0.50", 0.5),
        ("trainer.devices", "2,3", "2,3"),
    ],
)
def test_python_values_get_their_options_types(key, given_value, expected):
    found = settings_of_call("fit", None, {key: given_value})[key]
    assert found == expected and type(found) is type(expected)


@pytest.mark.parametrize(
    "values",
    [{"data.look_back": 2.5}, {"data.shuffle": 1}, {"threads": True}, {"name": ["a"]}, {"data.exclude": {"a"}}],
)
def test_a_python_value_of_another_type_is_refused(values):
    with pytest.raises(UserError, match="cannot be"):
        settings_of_call("fit", None, values)


@pytest.mark.parametrize(("value", "is_dev_run"), [(True, True), (2, True), ("false", False), (0, False)])
def test_a_dev_run_is_known_however_it_is_spelled(value, is_dev_run):
    assert settings_of_call("fit", None, {"trainer.fast_dev_run": value}).is_dev_run is is_dev_run


def test_each_value_knows_where_it_came_from():
    saved("patience: 5\ndata:\n  look_back: 9\n", "mine.yaml")
    parsed = parse_settings("fit", ["-c", "cpu", "-c", "mine.yaml", "--threads=1"])
    derived = parsed.inheriting({"model.dropout": 0.5, "patience": 1}).with_values({"seed_everything": 7})
    sources = {
        "data.batch_size": Source.SHIPPED_CONFIG,
        "patience": Source.CONFIG,
        "threads": Source.COMMAND_LINE,
        "model.dropout": Source.CHECKPOINT,
        "seed_everything": Source.DERIVED,
        "data.max_gap": Source.DEFAULT,
    }
    assert {key: derived.origin_of(key).source for key in sources} == sources
    assert derived.origin_of("data.look_back").place == "mine.yaml, line 3: "
    assert [key for key in sources if derived.is_given(key)] == ["data.batch_size", "patience", "threads"]
    assert [key for key in sources if derived.is_users(key)] == ["patience", "threads"]
    assert (derived.run.patience, derived.model.dropout) == (5, 0.5)


def test_deriving_settings_leaves_the_first_as_they_were():
    first = parse_settings("fit", ["--data.exclude+=b"])
    assert first.inheriting({"data.exclude": ["a"]}).data.exclude == ["a", "b"]
    assert first.without(["data.exclude"]).data.exclude is None
    assert first == parse_settings("fit", ["--data.exclude+=b"]) == pickle.loads(pickle.dumps(first))
    with pytest.raises(dataclasses.FrozenInstanceError):
        first.data.look_back = 3


def test_one_declaration_gives_an_option_its_flag_its_key_its_checks_and_its_help(monkeypatch):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class WithHolds(commands.ReportOptions):
        holds: list[int] = option([], "Days to hold for.", ONE_COMMAND, least=1)

    monkeypatch.setitem(commands.COMMANDS, "report", dataclasses.replace(commands.COMMANDS["report"], own=WithHolds))
    assert parse_settings("report", ["--holds", "5", "20"]).own.holds == [5, 20]
    assert settings_of_call("report", saved("holds: [3]", "a.yaml"), None).own.holds == [3]
    assert "Days to hold for." in help_text("report")
    with pytest.raises(UserError, match="at least 1"):
        parse_settings("report", ["--holds=0"])
