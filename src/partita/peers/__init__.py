"""Other engines, to compare answers and times with. Partita never runs a model through them."""

from partita.peers.runners import (
    Runner,
    UnavailableError,
    inductor,
    onnxruntime,
    openvino,
    partita,
    pytorch,
)
from partita.peers.timing import Job, Timing, time_in_turns

__all__ = [
    "Job",
    "Runner",
    "Timing",
    "UnavailableError",
    "inductor",
    "onnxruntime",
    "openvino",
    "partita",
    "pytorch",
    "time_in_turns",
]
