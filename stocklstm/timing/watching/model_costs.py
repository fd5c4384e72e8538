"""What the time by module says about a model: where its passes go, and what makes them slow."""

from collections.abc import Mapping, Sequence
from typing import Any

from stocklstm import console

Module = Mapping[str, Any]

_PRINTED_MODULES = 5
_LOOP_CALLS = 4  # a module that is called this often for one backward pass is in a loop
_LEAST_SHARE = 0.01


def module_shares(modules: Sequence[Module]) -> list[dict[str, Any]]:
    """Each module's shares of both passes together. The costliest comes first."""
    total = sum(module["forward"] + module["backward"] for module in modules) or 1
    rows = [
        {
            "name": module["name"],
            "class": module["kind"],
            "calls": module["calls"],
            "forward": module["forward"] / total,
            "backward": module["backward"] / total,
        }
        for module in modules
    ]
    return sorted((row for row in rows if _share(row) >= _LEAST_SHARE), key=_share, reverse=True)


def costliest_module(shares: Sequence[Module]) -> str:
    return f"Of both passes, {_share(shares[0]):.0%} is in {_name(shares[0])}."


def modules_table(shares: Sequence[Module]) -> str:
    rows = []
    for module in shares[:_PRINTED_MODULES]:
        calls = f"{module['calls']:.0f}" if module["calls"] else ""
        rows.append((_name(module), calls, f"{module['forward']:.0%}", f"{module['backward']:.0%}"))
    return console.table(["module", "calls", "forward", "backward"], rows)


def remedies(modules: Sequence[Module], precision: str) -> list[str]:
    """For the causes of slow passes that can be seen from outside."""
    found = []
    if precision == "64-true":
        found.append(
            "The model computes in float64, which is slower than float32 on a CPU and far slower on most GPUs. "
            "Drop its .double(), and give it float32 inputs."
        )
    looped = [module for module in modules if module["calls"] >= _LOOP_CALLS and _is_recurrent(module)]
    if looped:
        found.append(
            f"A Python loop calls {looped[0]['name']} ({looped[0]['kind']}) {looped[0]['calls']:.0f} times a pass. "
            "If it steps through time, give nn.LSTM or nn.GRU the whole sequence in one call."
        )
    elif _is_plain_lstm(modules):
        found.append(
            "It is a plain LSTM with a linear head. If it reads overlapping windows of stock data, `stocklstm fit` "
            "trains the same model with a faster kernel, and can share the work between windows."
        )
    return found


def _is_recurrent(module: Module) -> bool:
    return module["kind"] in ("LSTM", "GRU", "RNN") or "cell" in module["kind"].lower()


def _is_plain_lstm(modules: Sequence[Module]) -> bool:
    layers = [module for module in modules if module["has_weights"]]
    return all(layer["is_plain"] for layer in layers) and any(layer["kind"] == "LSTM" for layer in layers)


def _share(module: Module) -> float:
    return module["forward"] + module["backward"]


def _name(module: Module) -> str:
    if not module["class"] or module["class"] == module["name"]:
        return module["name"]
    return f"{module['name']} ({module['class']})"
