"""The layers of neural networks."""

from partita.ops.nn.activations import *
from partita.ops.nn.attention import *
from partita.ops.nn.norms import *
