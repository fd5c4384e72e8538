"""YAML's aliases work, unless they expand without bound."""

import json

import pytest
from helpers import saved

from stocklstm.config.parsing import parse_settings

DOUBLING = "[&a0 [x], " + ", ".join(f"&a{n + 1} [*a{n}, *a{n}]" for n in range(35)) + "]"
MERGING = "[&a0 {x: 1}, " + ", ".join(f"&a{n + 1} {{<<: [*a{n}, *a{n}]}}" for n in range(35)) + "]"
LONG_TEXT = f"[&a {'x' * 3000}, {'*a, ' * 200}]"


@pytest.mark.parametrize("text", [DOUBLING, MERGING, LONG_TEXT, "&a [*a]", "&a {<<: *a}"], ids=range(5))
def test_endless_yaml_is_refused_wherever_it_stands(command, text):
    logger = {"class_path": "CSVLogger", "init_args": {"save_dir": ".", "version": text}}
    for word in [
        f"--config={saved(f'data: {{features: {text}}}', 'config.yaml')}",
        f"--config={saved(f'data: {json.dumps(text)}', 'quoted.yaml')}",
        f"--model={saved(f'head_sizes: {text}', 'model.yaml')}",
        f"--data.features={text}",
        f"--trainer.callbacks={text}",
        f"--trainer.logger={saved(text, 'logger.yaml')}",
        f"--trainer.logger={json.dumps(logger)}",
    ]:
        assert "expand without bound" in command("fit", word, status=2), word


def test_deep_and_huge_configs_are_refused(command):
    chain = "[&a0 [x], " + ", ".join(f"&a{n + 1} [*a{n}]" for n in range(50)) + "]"
    for text, cause in [("[" * 5000, "nested over"), (chain, "nested over"), ("a: b\n" * 300_000, "a megabyte")]:
        assert cause in command("fit", "--config", saved(text, "config.yaml"), status=2)
    command("fit", "--trainer.callbacks", saved("- self.yaml", "self.yaml"), status=2)


def test_ordinary_aliases_and_merge_keys_work():
    config = saved("model: {<<: {hidden_size: &size 12}, head_sizes: [*size, *size]}", "config.yaml")
    settings = parse_settings("fit", ["--config", str(config)])
    assert (settings["model.hidden_size"], settings["model.head_sizes"]) == (12, [12, 12])
