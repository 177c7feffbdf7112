"""The errors that Partita raises."""


class Error(Exception):
    """The base of every Partita error."""


class ShapeError(Error, ValueError):
    """A rank or a size is not what an operator or a model needs."""


class ArgumentError(Error, TypeError, ValueError):
    """An argument is missing, unexpected, or of the wrong kind or value."""


class DTypeError(Error, TypeError):
    """An element type is not what an operator or a model needs."""


class BoundsError(Error, IndexError):
    """An index lies outside the axis that it selects from."""


class DivisionError(Error, ZeroDivisionError):
    """An integer was divided by zero."""


class TraceError(Error):
    """Python asked for a value that is only known when the program runs."""


class UnsupportedError(Error, NotImplementedError):
    """The model uses something that Partita cannot compile."""


class FormatError(Error, ValueError):
    """A model file is missing, damaged or not what it claims to be."""


class FileError(Error, OSError):
    """A file could not be written."""


class LimitError(Error):
    """The request is past one of the limits that the docs state."""


class AllocationError(Error, MemoryError):
    """The memory that a call needs is not available."""
