"""What a compilation does, for people to read: as text, as a page, and stage by stage."""

from partita.explain.explanation import Explanation

__all__ = ["Explanation"]
