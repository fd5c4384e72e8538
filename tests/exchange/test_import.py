"""`stocklstm import`, against the plain model that the weights come from."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import saved
from plain_windows import TEST, TRAIN, windows
from torch import nn

import stocklstm
from stocklstm import Run


class Theirs(nn.Module):
    def __init__(self, sizes, outputs=3, network=nn.LSTM, **options):
        super().__init__()
        self.last = nn.Linear([6, *sizes][-1], outputs)  # declared before the layers that feed it
        self.rnn = network(2, 6, 2, batch_first=True, **options)
        self.hidden = nn.ModuleList(map(nn.Linear, [6, *sizes], sizes))

    def forward(self, x):
        x = self.rnn(x)[0][:, -1]
        for layer in self.hidden:
            x = layer(x).tanh()
        return self.last(x)


def imported(command, content, *options, trained_on=TRAIN, status=0):
    torch.save(content, "weights.pth")
    args = ["--config", "original", "weights.pth", f"--data.path={saved(trained_on, 'train.csv')}", "--name=theirs"]
    return command("import", *args, *options, status=status)


@pytest.mark.parametrize(
    ("network", "sizes", "bias", "padding"),
    [(nn.LSTM, [], True, 1), (nn.LSTM, [6, 4, 4], False, 8), (nn.GRU, [4], True, 8)],
)
@pytest.mark.draws
def test_an_import_gives_their_probabilities_and_is_a_run_like_any(command, network, sizes, bias, padding):
    model = Theirs(sizes, network=network, bias=bias)
    content = {"loss": np.float64(3), "model_state_dict": nn.DataParallel(model).state_dict()}
    output = imported(command, content, "--model.head_activation=tanh", f"--model.pad_features_to={padding}")
    assert "unscaled" in output
    assert ("tanh follows" in output) == bool(sizes)

    run = Run("runs/theirs")
    found = stocklstm.predict(run, TEST)
    np.testing.assert_allclose(found[["p_0", "p_1", "p_2"]], model(windows(TEST)).softmax(1).detach(), atol=1e-5)

    assert "no earlier export" in command("export", run.folder, "--output=weights.pth", status=2)
    assert "val_loss" in command("validate", "--ckpt_path", run.folder)
    assert "logistic regression" in stocklstm.report(run, TEST).tables["forecasts"].forecaster.tolist()
    tuned = stocklstm.fit("original", {"init_from": run, "data.path": "train.csv", "trainer.max_epochs": 1})
    assert tuned.summary["epochs"] == 1


def test_one_output_for_two_classes_is_taken_through_a_sigmoid(command):
    model = Theirs([], outputs=1)
    imported(command, model.state_dict(), trained_on=TRAIN.assign(cumret_5d_y=TRAIN.cumret_5d_y % 2))
    found = stocklstm.predict(Run("runs/theirs"))
    np.testing.assert_allclose(found[["p_1"]], model(windows(TRAIN)).sigmoid().detach(), atol=1e-5)


def test_one_output_for_a_return_keeps_its_units(command):
    model = Theirs([], outputs=1)
    returns = TRAIN.assign(cumret_5d_y=TRAIN.x.sample(frac=1, random_state=0).to_numpy() / 50)
    output = imported(command, model.state_dict(), "--data.target=return", trained_on=returns)
    assert "gives the predicted return" in output
    found = stocklstm.predict(Run("runs/theirs"))
    np.testing.assert_allclose(found[["score"]], model(windows(TRAIN)).detach(), atol=1e-5)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (Theirs([], bidirectional=True).state_dict(), "bidirectional"),
        (Theirs([], proj_size=2).state_dict(), "proj_size"),
        (nn.Sequential(nn.RNN(2, 6), nn.Linear(6, 3)).state_dict(), "a plain RNN"),
        (nn.Sequential(nn.GRU(2, 6), nn.LSTM(6, 6), nn.Linear(6, 3)).state_dict(), "not both"),
        (nn.ModuleList([Theirs([]), Theirs([])]).state_dict(), "as in an ensemble"),
        (Theirs([]).state_dict() | {"last.bias": torch.zeros(5)}, "'last.bias' has the shape [5]"),
        (Theirs([]).state_dict() | {"rnn.bias_ih_l1": torch.zeros(24, 1)}, "'rnn.bias_ih_l1' has the shape [24, 1]"),
        (nn.Sequential(nn.LSTM(2, 6), nn.BatchNorm1d(6), nn.Linear(6, 3)).state_dict(), "'1.weight', of shape [6]"),
        (nn.Sequential(nn.LSTM(2, 6), nn.Linear(126, 3)).state_dict(), "takes 126 inputs"),
        (nn.Sequential(nn.LSTM(5, 6), nn.Linear(6, 3)).state_dict(), "takes 5 features, and the data has 2"),
        (nn.Sequential(nn.LSTM(2, 6), nn.Linear(6, 4)).state_dict(), "4 outputs"),
        (nn.LSTM(2, 6), "state_dict()"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(command, content, message):
    assert message in imported(command, content, status=2)
    assert not Path("runs").exists()


def test_it_says_whether_the_weights_fit_before_it_looks_at_labels(command):
    unlabelled = TRAIN.assign(cumret_5d_y=np.nan)
    assert "These layers can be imported" in imported(command, Theirs([]).state_dict(), trained_on=unlabelled, status=2)


def test_numbered_layers_of_one_shape_run_in_the_order_of_their_numbers(command):
    layers = {"rnn": nn.LSTM(2, 6), "fc10": nn.Linear(6, 3), "fc2": nn.Linear(6, 6), "fc1": nn.Linear(6, 6)}
    assert "runs fc1, fc2, fc10 in that order" in imported(command, nn.ModuleDict(layers).state_dict())
