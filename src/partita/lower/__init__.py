"""From a graph to a plan: fusion, layouts and the lifetimes of buffers."""

from partita.lower.plan import Plan
from partita.lower.regions import lower

__all__ = ["Plan", "lower"]
