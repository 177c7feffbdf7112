"""Partita compiles a tensor program once and runs it at any shape."""

from partita.api import compile as compile
from partita.api import jit as jit
from partita.api import load as load
from partita.cluster import map_blocks as map_blocks
from partita.errors import *
from partita.frontends.specs import Dim as Dim
from partita.frontends.specs import Spec as Spec
from partita.model import Model as Model
from partita.ops import *
from partita.ops.tensor import SymInt as SymInt
from partita.ops.tensor import Tensor as Tensor

__version__ = "0.1.0"
