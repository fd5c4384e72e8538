"""How `stocklstm.watch` finds the steps and the samples in loops of many shapes."""

import time
from functools import partial

import pytest
import torch
from torch.utils.data import DataLoader

import stocklstm


def test_a_look_at_one_batch_summed_losses_and_a_teacher_are_not_misread():
    net = torch.nn.Linear(3, 1)
    teacher = torch.nn.Linear(3, 1)
    optimizer = torch.optim.SGD(net.parameters(), 0.01)
    rows = torch.randn(40, 3)
    loss = 0
    with stocklstm.watch() as timer:
        next(iter(DataLoader(rows, 5)))
        time.sleep(1.1)
        for number, (x, y) in enumerate(zip(DataLoader(rows, 5), DataLoader(rows, 5), strict=True)):
            with torch.no_grad():
                teacher(y)
            loss = loss + net(x).sum()
            if number % 2:
                loss.backward()
                optimizer.step()
                loss = 0

    summary = timer.summary()
    assert (summary["steps"], summary["samples"]) == (4, 40)
    assert summary["wall_seconds"]["validation"] == 0
    assert summary["verdict"]["bound_by"] == summary["hot_lines"][0]["phase"] == "setup"


def steps_and_samples(step, has_loader):
    """Watch `step` on 12 batches of 4 rows, with two networks that have an optimizer each."""
    nets = [torch.nn.Linear(1, 1) for _ in range(2)]
    optimizers = [torch.optim.SGD(net.parameters(), 0.01) for net in nets]
    rows = torch.ones(48, 1)
    batches = DataLoader(rows, 4) if has_loader else rows.split(4)
    with stocklstm.watch(report=False) as timer:
        for number, x in enumerate(batches):
            step(number, x, nets, optimizers)
    return timer.summary()["steps"], timer.summary()["samples"]


def learn(optimizer, loss):
    optimizer.zero_grad()
    loss.sum().backward()
    optimizer.step()


def with_a_teacher(number, x, nets, optimizers):
    student, teacher = nets
    with torch.no_grad():
        target = teacher(x)
    learn(optimizers[0], student(x) - target)


def with_a_closure_called_twice(number, x, nets, optimizers):
    def closure():
        for _ in range(2):
            nets[0](x).sum().backward()

    optimizers[0].step(closure)


def adversarial(number, x, nets, optimizers, every=1, first=0):
    critic, generator = nets
    learn(optimizers[0], critic(generator(torch.ones(4, 1)).detach()) - critic(x))
    if number % every == first:
        learn(optimizers[1], -critic(generator(torch.ones(4, 1))))


@pytest.mark.parametrize("has_loader", [False, True])
@pytest.mark.parametrize("step", [with_a_teacher, with_a_closure_called_twice, adversarial])
def test_a_batch_counts_once_however_many_passes_it_gets(step, has_loader):
    assert steps_and_samples(step, has_loader) == (12, 48)


def test_a_generator_that_seldom_steps_adds_no_samples():
    assert steps_and_samples(partial(adversarial, every=5, first=4), has_loader=True) == (12, 48)
    # If it steps on the first batch, it leads until the critic steps twice in a row, and two batches make one step.
    assert steps_and_samples(partial(adversarial, every=5), has_loader=True) == (11, 48)


@pytest.mark.parametrize("has_loader", [False, True])
def test_a_batch_with_the_days_first_counts_its_sequences(has_loader):
    lstm = torch.nn.LSTM(2, 3)
    optimizer = torch.optim.SGD(lstm.parameters(), 0.01)
    batches = [(torch.ones(7, 4, 2), torch.ones(4))] * 3
    with stocklstm.watch(report=False) as timer:
        for x, _ in DataLoader(batches, None) if has_loader else batches:
            learn(optimizer, lstm(x)[0])
    assert timer.summary()["samples"] == 12
