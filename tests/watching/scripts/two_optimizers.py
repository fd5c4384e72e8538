"""Two models that take turns, and a slow save in each round."""

import io
import time

import torch
from torch.nn import Linear


class SlowDisk(io.BytesIO):
    def write(self, content):
        time.sleep(0.002)  # planted
        return len(content)


maker, judge = Linear(2, 2), Linear(2, 1)
optimizers = [torch.optim.SGD(each.parameters(), 0.01) for each in (judge, maker)]
for (x,) in torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.randn(100, 2)), 5):
    with torch.no_grad():
        fake = maker(x)
    judge(fake).mean().backward()
    optimizers[0].step()
    judge(maker(x)).mean().neg().backward()
    optimizers[1].step()
    torch.save(maker.state_dict(), SlowDisk())
