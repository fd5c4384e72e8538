"""What programs that follow the docs rely on. The values in each released*.json were recorded from that release."""

import inspect
import json
import re
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml
from helpers import ROOT, TINY, table_of

import stocklstm
from stocklstm import cli
from stocklstm.config.commands import COMMANDS
from stocklstm.ingest.features import BUILT_IN

RELEASES = [json.loads(path.read_text()) for path in sorted((ROOT / "tests").glob("released*.json"))]
STORED = ROOT / "tests/stored"
# The other built-in features go through log and exp, whose last bit follows the processor.
PORTABLE_FEATURES = ["ret_1", "max_ret_20"]
# These samples have halts, and a label now runs past one to the next price.
CORRECTED_FINGERPRINTS = {"legacy": "f79e34f4cad1a4e7", "ciz": "522ed1955d05fdd6"}
# For each seeded loss that is more than a shipped config on the feature file: its config, sample and options.
FITS = {
    "fischer_krauss": ("fischer_krauss", ["--layout=ciz", "--stocks=12", "--days=500"], {}),
    "gu_kelly_xiu": ("gu_kelly_xiu", ["--layout=monthly", "--stocks=12", "--days=2000"], {}),
    "rank": ("cpu", None, {"data.target": "rank"}),
    "return": ("cpu", None, {"data.target": "return"}),
    "gru": ("cpu", None, {"model.network": "gru"}),
}


def cases(section):
    """The names under `section` in any release, so that what several releases recorded is run once."""
    return sorted({name for release in RELEASES for name in release.get(section, {})})


def recorded(section, name):
    """What each release that knew `name` recorded for it."""
    return [release[section][name] for release in RELEASES if name in release.get(section, {})]


def keys(content, prefix=""):
    """Every dotted key of a JSON-like value. The rows of a list count as one."""
    if isinstance(content, list):
        return {key for item in content for key in keys(item, prefix)}
    if not isinstance(content, dict):
        return set()
    return {key for name, value in content.items() for key in (f"{prefix}{name}", *keys(value, f"{prefix}{name}."))}


def test_every_public_name_is_still_public():
    functions = {"fit", "predict", "report", "sweep", "walk_forward", "watch"}
    classes = {"Run", "StepTimer", "StockDataModule", "StockLSTM", "UserError"}
    assert functions | classes <= set(stocklstm.__all__)
    assert all(callable(getattr(stocklstm, name)) for name in stocklstm.__all__)
    assert issubclass(stocklstm.UserError, ValueError)


@pytest.mark.parametrize(
    ("name", "by_position", "by_name"),
    [
        ("fit", ["config", "overrides"], []),
        ("sweep", ["config", "overrides"], []),
        ("walk_forward", ["config", "overrides"], []),
        ("predict", ["checkpoint", "data"], ["start", "end", "positions", "current", "overrides"]),
        ("report", ["run", "data"], ["top", "factors", "overrides"]),
        ("watch", [], ["steps", "seconds"]),
        ("StepTimer", [], ["advice", "report"]),
        ("StockDataModule", ["path"], ["batch_size"]),
        ("StockLSTM", [], ["hidden_size"]),
    ],
)
def test_the_calls_in_the_docs_still_fit(name, by_position, by_name):
    call = inspect.signature(getattr(stocklstm, name)).bind(*by_position, **dict.fromkeys(by_name))
    assert [call.arguments[each] for each in by_position] == by_position
    declared = {key.rpartition(".")[2] for key in COMMANDS.get(name, COMMANDS["fit"]).declared}
    assert set(call.arguments.get("options", {})) <= declared


def assert_has(instance, *names):
    assert [name for name in names if not hasattr(instance, name)] == []


def printed_config(command, capsys, name):
    weights = ["weights.pth"] if name == "import" else []
    with pytest.raises(SystemExit):
        command(name, *weights, "--print_config")
    return pd.json_normalize(yaml.safe_load(capsys.readouterr().out)).iloc[0].to_dict()


@pytest.mark.parametrize("name", cases("own_defaults"))
def test_each_command_keeps_its_options_and_their_defaults(command, capsys, name):
    printed = printed_config(command, capsys, name)
    for release in RELEASES:
        if name in release["own_defaults"]:
            expected = release["defaults"] | release["own_defaults"][name]
            assert {key: printed[key] for key in expected} == expected


def help_by_flag(capsys, name):
    """The entry of each flag in the command's help, on one line."""
    with suppress(SystemExit):
        cli.run([name, "--help"])
    entries = re.split(r"\n  (?=--\w)", capsys.readouterr().out)[1:]
    return {re.match(r"[-\w.]+", entry)[0]: " ".join(entry.split()) for entry in entries}


@pytest.mark.parametrize("name", cases("flags"))
def test_commands_without_a_config_keep_their_flags_and_the_defaults_that_their_help_gives(capsys, name):
    entries = help_by_flag(capsys, name)
    for flags in recorded("flags", name):
        assert flags.keys() <= entries.keys()
        for flag, default in flags.items():
            assert default is None or default in entries[flag], flag


def fingerprint(command, case):
    if case == "join and universe":
        example = STORED / "b87ff71_rank"
        weekly = {"path": str(example / "weekly.csv"), "lag": 0}  # the default lag when this was recorded
        side_files = {"join": [weekly], "universe": str(example / "members.csv")}
        return table_of(example / "prices.csv", features=[*PORTABLE_FEATURES, "spread"], **side_files).fingerprint
    days = 2000 if case == "monthly" else 200
    command("sample", f"{case}.csv", f"--layout={case}", "--stocks=12", f"--days={days}")
    return table_of(Path(f"{case}.csv"), features=PORTABLE_FEATURES).fingerprint


@pytest.mark.parametrize("case", cases("fingerprints"))
def test_fingerprints(command, case):
    expected = [CORRECTED_FINGERPRINTS[case]] if case in CORRECTED_FINGERPRINTS else recorded("fingerprints", case)
    assert set(expected) == {fingerprint(command, case)}


def seeded_losses(command, path, case):
    config, sample, own_options = FITS.get(case, (case, None, {}))
    if sample:
        path = Path(f"{case}.csv")
        command("sample", path, *sample)
    options = {"trainer.max_steps": 6, "trainer.accelerator": "cpu", "trainer.precision": "32-true"}
    options["model.head_activation"] = "relu"  # as every config had it when it was released
    if case == "gu_kelly_xiu":  # monthly prices had the daily features when this was recorded
        options["data.features"] = [name for name, each in BUILT_IN.items() if not {"open", "high"} & {*each.needs}]
    run = stocklstm.fit(config, options | own_options | {"data.path": path})
    return run.metrics[["train_loss", "val_loss"]].iloc[-1].dropna().tolist()


@pytest.mark.parametrize("case", cases("losses"))
def test_the_seeded_loss_of_each_shipped_config_target_and_network(command, small_file, case):
    found = seeded_losses(command, small_file, case)
    for expected in recorded("losses", case):
        assert found == pytest.approx(expected, abs=2e-5)


def keys_of_files(folder, run):
    """The keys or columns of the files under `folder`, by file name, and of the checkpoint and predictions of `run`."""
    checkpoint = torch.load(run.last_checkpoint, weights_only=True)
    found = {"checkpoint": keys(checkpoint), "predict": set(stocklstm.predict(run))}
    for file in Path(folder).rglob("*.json"):
        found[file.name] = keys(json.loads(file.read_text()))
    for file in Path(folder).rglob("*.csv"):
        found[file.name] = set(pd.read_csv(file).columns)
    for file in Path(folder).rglob("*.parquet"):
        found[file.name] = set(pd.read_parquet(file).columns)
    named = [file for file in Path(folder).rglob("*") if file.suffix in (".ckpt", ".yaml", ".html", ".tex")]
    return found | {"file names": {file.name for file in named}}


def class_sweep(path):
    sweep = stocklstm.sweep(None, TINY | {"data.path": path, "search": {"model.dropout": [0]}, "name": "s"})
    run = stocklstm.Run("runs/s/trial_0/version_0")
    stocklstm.report(run)
    return sweep, keys_of_files(sweep.folder, run)


def rank_run():
    prices = STORED / "b87ff71_rank/prices.csv"
    run = stocklstm.fit(None, TINY | {"data.path": prices, "data.target": "rank", "data.features": PORTABLE_FEATURES})
    report = stocklstm.report(run, importance=True)
    return report, keys_of_files(run.folder, run)


def walk_forward(path):
    report = stocklstm.walk_forward(None, TINY | {"data.path": path, "folds": 1, "name": "w"})
    return report, keys_of_files(report.folder, stocklstm.Run("runs/w/fold_0_seed_0"))


def assert_keeps_keys(section, found):
    for name in cases(section):
        expected = set().union(*recorded(section, name))
        assert expected - found[name] == set(), name


def test_a_sweep_of_class_runs_keeps_its_members_and_stored_keys(small_file):
    sweep, found = class_sweep(small_file)
    assert_has(sweep, "best", "tables")
    assert_has(stocklstm.Run("runs/s/trial_0"), "folder", "summary", "metrics", "best_checkpoint", "last_checkpoint")
    assert_keeps_keys("keys", found)


def test_the_report_of_a_rank_run_keeps_its_members_and_stored_keys():
    report, found = rank_run()
    assert_has(report, "answer", "tables", "predictions")
    assert_keeps_keys("rank_keys", found | {"Report.predictions": set(report.predictions)})


def test_a_walk_forward_keeps_its_members_and_stored_keys(small_file):
    report, found = walk_forward(small_file)
    assert_has(report, "answer", "tables", "predictions")
    assert_keeps_keys("walk_forward_keys", found)
