"""Several networks in one run."""

import numpy as np
import pytest
import torch
from helpers import TINY, weights

import stocklstm
from stocklstm import StockLSTM

SMALL = TINY | {"data.look_back": 3, "data.features": ["ret_1", "ma_5"], "trainer.max_epochs": 1}


@pytest.mark.parametrize("classes", [1, 3])
def test_it_predicts_the_mean_of_its_members_predictions(classes):
    sizes = {"hidden_size": 4, "num_layers": 1, "num_features": 2, "num_classes": classes}
    model = StockLSTM(ensemble=3, **sizes)
    x = torch.randn(5, 7, 2)
    alone = []
    for member in model.members:
        single = StockLSTM(**sizes)
        single.lstm, single.head = member.lstm, member.head
        alone.append(single.objective.predictions(single(x)[0]))
    assert not torch.allclose(alone[1], alone[2])
    torch.testing.assert_close(model.objective.predictions(model(x)[0]), torch.stack(alone).mean(0))


def test_its_first_member_learns_what_it_would_alone(price_file):
    options = SMALL | {"data.path": price_file}
    alone = weights(stocklstm.fit(None, options).last_checkpoint)
    together = weights(stocklstm.fit(None, options | {"model.ensemble": 3}).last_checkpoint)
    assert len(together) == 3 * len(alone)
    torch.testing.assert_close({name: together[name] for name in alone}, alone, rtol=0, atol=1e-3)


@pytest.mark.parametrize("target", ["classes", "return"])
def test_the_exported_lines_give_its_predictions(price_file, command, target):
    options = {"data.path": price_file, "data.target": target, "model.ensemble": 2, "model.network": "gru"}
    run = stocklstm.fit(None, SMALL | options)
    command("export", run.folder, "--output=plain.pt")
    code = command.output.out
    names = {}
    exec(code[code.index("import json") : code.index("mean(0)") + len("mean(0)")], names)

    rows = stocklstm.StockDataModule(options["data.path"], features=["ret_1", "ma_5"]).load().table
    raw = next(rows.matrices(["ret_1", "ma_5"]))[1].T
    found = names["predict"](torch.tensor(raw[None, 10:13])).detach().numpy()[0]
    expected = stocklstm.predict(run).iloc[10]
    np.testing.assert_allclose(
        found, expected.filter(regex="^p_" if target == "classes" else "score").astype(float), atol=1e-6
    )
