"""The C interface of a compiled program. Everything in it is a 64-bit word or an array of them.

    status run(context, weights, inputs, shapes, outputs, record)

`weights` and `inputs` hold the addresses of dense arrays, and `shapes` the address of each input's
sizes. On success `outputs` gets memory from the context's allocator, which the caller releases,
and `record` starts with every output's sizes followed by the graph's own. The symbols' values come
after those, and are also there after a failure.
"""

from enum import IntEnum

RUN = "partita_run"


class Context(IntEnum):
    """The words of a context. One call has it to itself."""

    ALLOCATE = 0
    """address allocate(bytes): aligned to 64 bytes, or 0."""
    RELEASE = 1
    """release(address)"""
    LAUNCH = 2
    """launch(context, job, cycles, units): see `pool`."""
    THREADS = 3
    CYCLES = 4
    """Roughly how much work the call has launched."""
    BUDGET = 5
    """When the cycles pass this, `ON_BUDGET` is called, and it sets a new budget."""
    ON_BUDGET = 6
    """on_budget(context)"""
    STOP = 7
    """Once this is not 0, loops end the call with `Status.STOPPED`."""
    HOST = 8
    """For the use of whoever made the context."""
    KERNEL = 9
    """The number of the kernel that is being launched."""
    TIMES = 10
    """For a launcher that keeps time: the address of each kernel's nanoseconds."""


class Status(IntEnum):
    """A positive status is one more than the number of the check that failed."""

    DONE = 0
    MISMATCH = -1
    OVERFLOW = -2
    NO_MEMORY = -3
    STOPPED = -4
