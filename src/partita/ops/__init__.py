"""The operators. Primitives have a type rule and a meaning; the rest are built from them."""

from partita.ops.arithmetic import *
from partita.ops.creation import *
from partita.ops.cutting import *
from partita.ops.indexing import *
from partita.ops.nn import *
from partita.ops.products import *
from partita.ops.reductions import *
from partita.ops.shapes import *
