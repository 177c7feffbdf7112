"""Models as data: `.partita` files and pickles. docs/deployment.md describes the format."""

from partita.saving.files import read, write
from partita.saving.package import Package
from partita.saving.source import SavedSource

__all__ = ["Package", "SavedSource", "read", "write"]
