"""Every command reads its words in the same way."""

import shlex

import pytest
from helpers import saved

from stocklstm import UserError
from stocklstm.config.parsing import as_words, parse_command_line, parse_settings

LIST_OPTIONS = [
    ("report", "factors"),
    ("report", "against"),
    ("walk-forward", "factors"),
    ("predict", "ckpt_path"),
    ("fit", "data.exclude"),
    ("prepare", "data.join"),
]


@pytest.mark.parametrize(("command", "key"), LIST_OPTIONS)
@pytest.mark.parametrize("line", ["KEY a b", "KEY a KEY b", "KEY=a KEY+=b", "KEY=[a,b]", "KEY '[a, b]'"])
def test_a_list_is_written_the_same_ways_everywhere(command, key, line):
    saved(f"{key}: [z]", "earlier.yaml")
    words = shlex.split(line.replace("KEY", f"--{key}"))
    assert parse_settings(command, ["-c", "earlier.yaml", *words, "--threads", "1"])[key] == ["a", "b"]


@pytest.mark.parametrize("command", ["report", "walk-forward"])
@pytest.mark.parametrize(
    "line", ["--costs 5 10", "--costs 5,10", "--costs=[5,10]", "--costs 5 --costs 10", "--costs [5, 10]"]
)
def test_numbers_may_be_listed_with_commas(command, line):
    assert parse_settings(command, line.split())["costs"] == [5.0, 10.0]


@pytest.mark.parametrize(
    ("command", "line", "key", "expected"),
    [
        ("fit", "--data.features=[a] --data.features=[b]", "data.features", ["b"]),
        ("report", "--costs=[5] --costs=[10]", "costs", [10]),
        ("report", "--against a,b.csv [1].csv", "against", ["a,b.csv", "[1].csv"]),
        ("fit", "--data.features=[a] --data.features=null", "data.features", None),
        ("fit", "--data.thresholds -0.02 0.02", "data.thresholds", [-0.02, 0.02]),
        ("fit", "--data.classes=[no,yes]", "data.classes", ["no", "yes"]),
        ("fit", "'--data.join={path: a, lag: 1}' b", "data.join", [{"path": "a", "lag": 1}, "b"]),
        ("fit", "'--data.columns={close: A}' --data.columns.low=5", "data.columns", {"close": "A", "low": "5"}),
        ("fit", "'--data={look_back: 4}'", "data.look_back", 4),
        ("fit", "--trainer.max_time=00:01:30:00", "trainer.max_time", "00:01:30:00"),
        ("predict", "--ckpt_path=a b", "ckpt_path", ["a", "b"]),
        ("sweep", "--slurm.partition=gpu --slurm.minutes=5", "slurm", {"partition": "gpu", "minutes": 5}),
        ("sweep", "--search.model.dropout=[1e-3]", "search", {"model.dropout": [0.001]}),
        ("prepare", "--json --data.look_back 5", "json", True),
        ("sweep", "'--search.model={dropout: [0]}'", "search", {"model.dropout": [0]}),
        ("fit", "--trainer.devices+=0", "trainer.devices", [0]),
        ("fit", "'--model.hidden_size= 8'", "model.hidden_size", 8),
        ("sweep", "--search.model.hidden_size 8 16", "search", {"model.hidden_size": [8, 16]}),
        ("sweep", "--search.model.network=gru,mlp", "search", {"model.network": ["gru", "mlp"]}),
        ("fit", "--data.features 007 7 no", "data.features", ["007", 7, "no"]),
        ("prepare", "--json false", "json", False),
    ],
)
def test_what_words_mean(command, line, key, expected):
    settings = parse_settings(command, shlex.split(line))
    assert settings[key] == expected
    assert parse_settings(command, as_words(settings))[key] == expected


@pytest.mark.parametrize(
    "line",
    [
        "--data.horizon 1 scores.csv",
        "scores.csv --data.horizon 1",
        "--data.horizon=1 --importance scores.csv",
        "--data.horizon 1 --factors=a.csv scores.csv",
        "--data.horizon 1 --costs 5 -- scores.csv",
        "--costs [5,10] scores.csv --data.horizon 1",
    ],
)
def test_an_options_value_is_never_taken_for_the_run(line):
    settings, subject = parse_command_line("report", line.split())
    assert (subject, settings.data.horizon) == ("scores.csv", 1)


def test_the_words_to_resume_with_name_a_sections_file():
    saved("path: prices.csv", "data.yaml")
    assert as_words(parse_settings("fit", ["--data", "data.yaml"])) == ["--data=data.yaml"]


def test_report_leaves_the_output_that_a_shared_config_gives_to_predict(command, monkeypatch):
    given = []
    monkeypatch.setattr(
        "stocklstm.reporting.command.make_report", lambda path, settings: given.append(settings["output"])
    )
    assert "does not use" in command("report", "run", "-c", saved("output: scores.parquet", "shared.yaml"))
    command("report", "run", "-c", saved("output: paper", "own.yaml"))
    assert given == [None, "paper"]


def test_a_callback_is_built_from_its_class_and_later_arguments():
    words = ["--trainer.callbacks+=EarlyStopping", "--trainer.callbacks.monitor=📈", "--trainer.detect_anomaly"]
    arguments = parse_settings("fit", words).trainer_arguments()
    assert [callback.monitor for callback in arguments["callbacks"]] == ["📈"]
    assert arguments["detect_anomaly"] is True and arguments["log_every_n_steps"] == 20


@pytest.mark.parametrize(
    ("command", "line", "message"),
    [
        ("fit", "--data.look_back 5 6", "'6' belongs to no option"),
        ("report", "runs/a runs/b", "'runs/b' belongs to no option"),
        ("fit", "--data.look_back", "has no value"),
        ("fit", "--data.look_back+=1", "is one value"),
        ("fit", "--data.target=ranks", "Choose one of: classes, rank, return"),
        ("fit", "--trainer.benchmark=often", "Give true or false or null"),
        ("fit", "--data.features=", "has no value"),
        ("fit", "--data.features=[null,a]", '"null" in quotes'),
        ("fit", "--trainer.callbacks+=EarlyStopping", "monitor"),
        ("report", "--costs cheap", "Each item must be a number"),
    ],
)
def test_bad_words_are_named(command, line, message):
    with pytest.raises(UserError, match=message):
        parse_settings(command, line.split())


def test_a_run_after_a_list_is_missed(command):
    assert "No run was given" in command("report", "--factors", "a.csv", "runs/a", status=2)
