"""A CUDA graph's imitation on the CPU: record one step's operations, and run that very list for later steps.

As in a graph, the list keeps its tensors and its Python numbers, so whatever was wrongly frozen gives other weights.
"""

import gc
from contextlib import nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


def tensors_in(*values):
    return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor)]


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []
        self.before = {}  # by address: each storage that the step found, and what it held then

    def __torch_dispatch__(self, operation, kinds, args=(), kwargs=None):
        kwargs = kwargs or {}
        # A packed sequence's sizes are integers, and stay on the host.
        if operation is torch.ops.aten._local_scalar_dense.default and args[0].is_floating_point():
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        for storage in (each.untyped_storage() for each in tensors_in(args, kwargs)):
            if storage.data_ptr() not in self.before:
                self.before[storage.data_ptr()] = (storage, storage.clone())
        result = operation(*args, **kwargs)
        if torch.Tag.inplace_view not in operation.tags:  # those change a shape, and launch nothing
            self.calls.append((operation, args, kwargs, tensors_in(result), torch.is_grad_enabled()))
        return result

    def undo(self):
        """A capture runs nothing."""
        for storage, held in self.before.values():
            storage.copy_(held)

    def replay(self):
        for operation, args, kwargs, results, has_grad in self.calls:
            # oneDNN's LSTM keeps what its backward pass needs only if gradients are on.
            with torch.set_grad_enabled(has_grad), torch._C._AutoDispatchBelowADInplaceOrView():
                for kept, new in zip(results, tensors_in(operation(*args, **kwargs)), strict=True):
                    if kept.data_ptr() != new.data_ptr():
                        kept.copy_(new)


def imitate_graphs(monkeypatch):
    """Make `cuda_graph` work on the CPU. The list that is returned gets "capture" or "replay" for each."""
    events = []

    class Cuda:
        warming_up = staticmethod(nullcontext)

        def __init__(self, device):
            pass

        def capture(self, work):
            events.append("capture")
            generator = torch.get_rng_state()
            assert not gc.isenabled()  # to destroy another graph would spoil this one
            try:
                with Recording() as recording:
                    work()
            except RuntimeError:  # as the end of a real capture does
                raise RuntimeError("CUDA error: operation failed due to a previous error during capture")  # noqa: B904
            recording.undo()
            torch.set_rng_state(generator)
            return lambda: (events.append("replay"), recording.replay())

    monkeypatch.setattr("stocklstm.training.cuda_graph.Cuda", Cuda)
    monkeypatch.setattr("stocklstm.training.cuda_graph.is_on_gpu", lambda model: True)
    return events
