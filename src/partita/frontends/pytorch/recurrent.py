"""Stand-ins for PyTorch's recurrent layers, for use while exporting.

PyTorch finds a layer's shapes by running it step by step, which fixes the sequence's length. These
have the same arguments and state their shapes outright. `layer_rules` gives their meaning.
"""

from __future__ import annotations

from typing import Any

import torch


def _results(x: torch.Tensor, state: Any, *settings: Any) -> tuple[torch.Tensor, ...]:
    *_, bidirectional, _ = settings
    parts = state if isinstance(state, list | tuple) else [state]
    width = parts[0].size(2) * (2 if bidirectional else 1)
    return x.new_empty(*x.shape[:2], width), *(x.new_empty(part.shape) for part in parts)


def _stand_in(name: str) -> Any:
    schema = str(getattr(torch.ops.aten, name).input._schema)
    torch.library.define(f"partita::{name}.input", schema[schema.index("(") :])
    torch.library.register_fake(f"partita::{name}.input", _results)
    return getattr(torch.ops.partita, name).input


STAND_INS = {getattr(torch, n): _stand_in(n) for n in ("gru", "lstm", "rnn_relu", "rnn_tanh")}
