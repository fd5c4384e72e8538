"""The LSTM, run by torch or by our fused CPU kernel."""

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from stocklstm.model.networks.base import Network
from stocklstm.model.networks.fused.choice import Kernel, choose_kernel


class Lstm(Network):
    attribute = "lstm"

    def build(self, features: int) -> nn.LSTM:
        return nn.LSTM(**self.recurrent_shape(features))

    def run(self, module: nn.LSTM, x: torch.Tensor, scored: int, micro_batch_size: int | None) -> torch.Tensor:
        if x.is_cpu and scored > 0 and self.options["kernel"] != "torch" and _is_plain_input(x, module.input_size):
            dtype = next(module.parameters()).dtype
            if dtype == torch.float32 and torch.is_autocast_enabled("cpu"):
                dtype = torch.get_autocast_dtype("cpu")
            if self.kernel(module, "cpu", dtype, micro_batch_size or x.shape[1]).name == "fused":
                # Imported here, so that a run on a GPU never loads Numba.
                from stocklstm.model.networks.fused.lstm import HAS_BF16_DOT, fused_lstm

                return fused_lstm(module, x, min(scored, len(x)), bf16=HAS_BF16_DOT and dtype == torch.bfloat16)
        days, batch, features = x.shape
        if features < module.input_size:
            x = functional.pad(x, (0, module.input_size - features))
        if self.options["layout"] == "packed":
            # All sequences are equally long, so packing is a view. cuDNN wants the sizes on the CPU.
            packed = PackedSequence(x.reshape(days * batch, -1), torch.full((days,), batch, device="cpu"))
            return module(packed)[0].data.view(days, batch, -1)[-scored:]
        return module(x)[0][-scored:]

    def kernel(self, module: nn.Module, device_type: str, dtype: torch.dtype, sequences: int) -> Kernel:
        return choose_kernel(self.options["kernel"], module, device_type, dtype, sequences)

    def weights_per_day(self, module: nn.Module, features: int) -> int:
        """The weights of the zero-padded inputs are not counted."""
        return 4 * self.width * (features + (2 * self.options["num_layers"] - 1) * self.width)


def _is_plain_input(x: torch.Tensor, inputs: int) -> bool:
    """Tracing, export and torch.func cannot see into the fused kernel, and a wrong shape should get torch's error."""
    transformed = torch.jit.is_tracing() or torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()
    return not transformed and x.dim() == 3 and x.numel() > 0 and x.shape[2] <= inputs
