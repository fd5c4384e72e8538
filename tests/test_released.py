"""What programs and stored runs rely on. released.json was recorded from the code, and may only gain entries."""

import inspect
import json
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml
from helpers import ROOT, TINY, table_of, words

import stocklstm

RELEASED = json.loads((ROOT / "tests/released.json").read_text())


def keys(content, prefix=""):
    """Every dotted key of a JSON-like value. The rows of a list count as one."""
    if isinstance(content, list):
        return {key for item in content for key in keys(item, prefix)}
    if not isinstance(content, dict):
        return set()
    return {key for name, value in content.items() for key in (f"{prefix}{name}", *keys(value, f"{prefix}{name}."))}


def arguments(name):
    parameters = inspect.signature(getattr(stocklstm, name)).parameters.values()
    return [f"{each.name}={'' if each.default is each.empty else repr(each.default)}" for each in parameters]


@pytest.mark.parametrize("name", RELEASED["arguments"])
def test_public_names_keep_their_arguments(name):
    assert arguments(name)[: len(RELEASED["arguments"][name])] == RELEASED["arguments"][name]


@pytest.mark.parametrize("name", RELEASED["own_defaults"])
def test_each_command_keeps_its_options_and_their_defaults(command, capsys, name):
    with pytest.raises(SystemExit):
        command(name, "--print_config")
    printed = pd.json_normalize(yaml.safe_load(capsys.readouterr().out)).iloc[0].to_dict()
    expected = RELEASED["defaults"] | RELEASED["own_defaults"][name]
    assert {key: printed[key] for key in expected} == expected


@pytest.mark.parametrize("layout", RELEASED["fingerprints"])
def test_fingerprints(command, layout):
    command("sample", "data.csv", f"--layout={layout}", "--stocks=12", "--days=200")
    # Built-in features go through log and exp, whose last bit follows the processor.
    features = ["ret_1", "max_ret_20"]
    assert table_of(Path("data.csv"), features=features).fingerprint == RELEASED["fingerprints"][layout]


@pytest.mark.parametrize("config", RELEASED["losses"])
def test_the_seeded_loss_of_each_shipped_config(small_file, config):
    options = {"trainer.max_steps": 6, "trainer.accelerator": "cpu", "trainer.precision": "32-true"}
    run = stocklstm.fit(config, options | {"data.path": small_file})
    found = run.metrics[["train_loss", "val_loss"]].iloc[-1].dropna().tolist()
    assert found == pytest.approx(RELEASED["losses"][config], abs=2e-5)


def stored_keys(command, path):
    options = [*words(TINY), f"--data.path={path}"]
    command("sweep", *options, "--search.model.dropout=[0]", "--name=s")
    run = stocklstm.Run("runs/s/trial_0/version_0")
    command("report", run.folder)
    checkpoint = torch.load(run.last_checkpoint, weights_only=True)
    ours = ("callbacks", "state_dict", "hyper_parameters", "StockDataModule")
    found = {"checkpoint": keys({key: checkpoint[key] for key in ours})}
    for file in (run.folder / "summary.json", run.folder / "evaluation.json", *Path("runs/s").glob("*.json")):
        found[file.name] = keys(json.loads(file.read_text()))
    for file in Path("runs/s").rglob("*.csv"):
        found[file.name] = set(pd.read_csv(file).columns)
    return found


def test_stored_files_keep_their_keys_and_callbacks_their_state_keys(command, small_file):
    found = stored_keys(command, small_file)
    lost = {name: set(expected) - found[name] for name, expected in RELEASED["keys"].items()}
    assert lost == {name: set() for name in RELEASED["keys"]}
