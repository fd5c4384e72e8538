"""The LSTM, run by torch or by our fused CPU kernel."""

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from stocklstm.model.networks.base import DataSizes, Network, recurrent_arguments
from stocklstm.model.networks.fused.choice import Kernel, choose_kernel
from stocklstm.torch_internals import is_inside_torch_func


class Lstm(Network):
    attribute = "lstm"

    def build(self, sizes: DataSizes) -> nn.LSTM:
        return nn.LSTM(**recurrent_arguments(sizes, self.options))

    def run(self, module: nn.LSTM, x: torch.Tensor, scored: int, micro_batch_size: int | None) -> torch.Tensor:
        may_fuse = x.is_cpu and scored > 0 and self.options.kernel != "torch"
        if may_fuse and _fits_fused_kernel(x, module):
            dtype = _cpu_compute_dtype(module)
            sequences = micro_batch_size or x.shape[1]
            if self.kernel(module, "cpu", dtype, sequences).name == "fused":
                return _run_fused(module, x, scored, dtype)

        days, batch, features = x.shape
        if features < module.input_size:
            x = functional.pad(x, (0, module.input_size - features))
        if self.options.layout == "packed":
            # All sequences are equally long, so packing is a view. cuDNN wants the sizes on the CPU.
            batch_sizes = torch.full((days,), batch, device="cpu")
            packed, _ = module(PackedSequence(x.reshape(days * batch, -1), batch_sizes))
            outputs = packed.data.view(days, batch, -1)
        else:
            outputs, _ = module(x)
        return outputs[-scored:]

    def kernel(self, module: nn.Module, device_type: str, dtype: torch.dtype, sequences: int) -> Kernel:
        return choose_kernel(self.options.kernel, module, device_type, dtype, sequences)

    def weights_per_day(self, module: nn.Module, features: int) -> int:
        """The weights of the zero-padded inputs are not counted."""
        width = self.options.hidden_size
        first_layer = 4 * width * (features + width)
        later_layer = 4 * width * (width + width)
        return first_layer + (self.options.num_layers - 1) * later_layer


def _fits_fused_kernel(x: torch.Tensor, lstm: nn.LSTM) -> bool:
    """Tracing, export and torch.func cannot see into the fused kernel, and a wrong shape should get torch's error."""
    if torch.jit.is_tracing() or torch.compiler.is_compiling() or is_inside_torch_func():
        return False
    return x.dim() == 3 and x.numel() > 0 and x.shape[2] <= lstm.input_size


def _cpu_compute_dtype(lstm: nn.LSTM) -> torch.dtype:
    dtype = next(lstm.parameters()).dtype
    if dtype == torch.float32 and torch.is_autocast_enabled("cpu"):
        return torch.get_autocast_dtype("cpu")
    return dtype


def _run_fused(lstm: nn.LSTM, x: torch.Tensor, scored: int, dtype: torch.dtype) -> torch.Tensor:
    # Imported here, so that a run on a GPU never loads Numba.
    from stocklstm.model.networks.fused.lstm import HAS_FAST_BF16, fused_lstm

    bf16 = HAS_FAST_BF16 and dtype == torch.bfloat16
    return fused_lstm(lstm, x, min(scored, len(x)), bf16=bf16)
