"""The cutting rules, on ints and symbols alike."""

from partita.partition import rules
from partita.partition.layouts import Balanced, Blocks, Listed, Partition, Piece, index_keys
from partita.partition.rules import AT_ONCE

__all__ = ["AT_ONCE", "Balanced", "Blocks", "Listed", "Partition", "Piece", "index_keys", "rules"]
