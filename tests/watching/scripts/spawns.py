"""A loader whose worker is spawned, as on Windows. Usage: spawns.py SECONDS_FOR_A_SAMPLE"""

import sys
import time

import fake_clock
import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info


class Samples(Dataset):
    value = 0.0

    def __len__(self):
        return 4000

    def __getitem__(self, index):
        time.sleep(float(sys.argv[1]))  # the slow line
        return torch.tensor([self.value])


def set_value(worker):
    fake_clock.install()
    get_worker_info().dataset.value = 7.0


if __name__ == "__main__":
    net = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(net.parameters(), 0.001)
    size = 1 if float(sys.argv[1]) else 400
    loader = DataLoader(Samples(), size, num_workers=1, multiprocessing_context="spawn", worker_init_fn=set_value)
    for x in loader:  # the waiting line
        assert x.mean() == 7 and loader.worker_init_fn is set_value
        net(x).sum().backward()
        optimizer.step()
