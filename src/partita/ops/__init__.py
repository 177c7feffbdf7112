"""The operators. Primitives have a type rule and a meaning; the rest are built from them."""

from typing import TYPE_CHECKING

from partita.ops.arithmetic import *
from partita.ops.contractions import *
from partita.ops.creation import *
from partita.ops.cutting import *
from partita.ops.indexing import *
from partita.ops.nn.activations import *
from partita.ops.nn.attention import *
from partita.ops.nn.convolution import *
from partita.ops.nn.grids import *
from partita.ops.nn.norms import *
from partita.ops.nn.patches import *
from partita.ops.nn.pooling import *
from partita.ops.nn.recurrent import *
from partita.ops.nn.resize import *
from partita.ops.padding import *
from partita.ops.products import *
from partita.ops.randomness import *
from partita.ops.rearranging import *
from partita.ops.reductions import *
from partita.ops.scattering import *
from partita.ops.shapes import *
from partita.ops.sorting import *
from partita.ops.special import *

# Each name that the modules above list is a function, which tells it from a submodule.
# Type checkers follow the imports instead.
if not TYPE_CHECKING:
    __all__ = [name for name, value in dict(vars()).items() if callable(value)]
