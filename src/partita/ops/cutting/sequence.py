"""What a cut returns: a list if it ran at once, a sequence with a symbolic count if traced."""

from __future__ import annotations

import dis
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

from partita import limits, sym
from partita.errors import ArgumentError, BoundsError, LimitError, TraceError
from partita.ops.arguments import as_size
from partita.ops.calling import admit, operating
from partita.ops.cutting import loops
from partita.ops.cutting.tables import FEW, tabulate
from partita.ops.primitives import Narrow
from partita.ops.shapes import without_dims
from partita.ops.tensor import Tensor, Traced, lift
from partita.partition import AT_ONCE, Balanced, Listed, Partition, Piece
from partita.sym import Size, say


class PieceList(list[Any]):
    """Pieces that Python holds one by one."""

    __slots__ = ()

    @property
    def piece_count(self) -> int:
        return len(self)

    def exactly(self, count: int) -> PieceList:
        return _as_list(self, count)

    def map(self, function: Callable[..., Any], *others: Any) -> PieceList:
        """`function(piece, *others' pieces)` for each piece."""
        return PieceList(map(function, self, *(_as_list(other, len(self)) for other in others)))

    def fold(self, function: Callable[..., Any], state: Any, *others: Any) -> Any:
        """The last `state = function(state, piece, *others' pieces)`."""
        for pieces in zip(self, *(_as_list(other, len(self)) for other in others), strict=True):
            state = function(state, *pieces)
        return state

    def __getitem__(self, index: Any) -> Any:
        try:
            item = super().__getitem__(index)
        except IndexError:
            raise BoundsError(_NO_SUCH_PIECE.format(index, len(self))) from None
        except TypeError:
            raise ArgumentError(f"pieces[i] needs an integer, but got {index!r:.60}") from None
        return PieceList(item) if isinstance(index, slice) else item


_NO_SUCH_PIECE = "there is no piece {} among {} pieces"
_UNEQUAL_COUNTS = "expected {} pieces, but there are {}"


def _as_list(pieces: Any, count: int) -> PieceList:
    if isinstance(pieces, Pieces):
        return pieces.exactly(count)
    if not isinstance(pieces, Sequence):
        kind = type(pieces).__name__
        raise ArgumentError(f"expected the pieces of a cut, or a list, but got {kind}")
    AT_ONCE.require(len(pieces) == count, say(_UNEQUAL_COUNTS, count, len(pieces)))
    return PieceList(pieces)


class Pieces(Traced):
    """The pieces of a traced cut, or what `map` made of them. Their number may be symbolic."""

    cut: Cut
    """The cut that the pieces come from."""

    is_regular: bool = True
    """Whether, apart from data, a piece's shape depends only on the length of the cut's piece."""

    def item(self, index: Size) -> tuple[Any, Size]:
        """The piece at an index in `range(count)`, and the length that it had in the cut."""
        raise NotImplementedError

    def listed(self, count: int) -> PieceList:
        """All pieces, given that there are `count`."""
        raise NotImplementedError

    def visited(self) -> None:
        """Notes that the program has just gone through every piece."""

    @property
    def count(self) -> Size:
        return self.builder.facts.simplify(self.cut.partition.count)

    @property
    def piece_count(self) -> Any:
        """The number of pieces, which unlike `len` stays symbolic."""
        return lift(self.count, self.builder)

    def exactly(self, count: int) -> PieceList:
        """The pieces as a list, with a check on each call that there are `count` of them."""
        cut = self.cut
        with operating(cut.name, self.builder):
            if count > limits.MAX_TRACED_PIECES:
                raise LimitError(
                    f"Python cannot take {count:,} traced pieces one by one; the limit is "
                    f"{limits.MAX_TRACED_PIECES:,}\n  pieces.map(fn) compiles to a loop instead"
                )
            self._require_count(count)
            return self.listed(count)

    def _require_count(self, count: int) -> None:
        template = (
            "the program takes {} pieces from {}, but a length of {} gives {}\n"
            "  tensor_split(x, {}) always gives that many; pieces.map(fn) works for any count"
        )
        cut = self.cut
        message = say(template, count, cut.name, cut.whole.sizes[cut.dim], self.count, count)
        self.builder.require(cut.partition.has_count(count), message)

    def _known_count(self) -> int:
        count, cut = self.count, self.cut
        if isinstance(count, int) or self.builder.can_specialize:
            return self.builder.specialize(count)
        if cut.usual_count is None:
            raise TraceError(
                f"Python needs the number of pieces that {cut.name} gives, {sym.show(count)}, "
                "which differs from call to call\n"
                "  pieces.map(fn), pieces.fold(fn, state), pieces[i] and pt.cat(pieces) work for "
                "any count; pt.jit traces once per count"
            )
        return cut.usual_count

    def _all(self) -> PieceList:
        return self.exactly(self._known_count())

    def __len__(self) -> int:
        count = self._known_count()
        with operating(self.cut.name, self.builder):
            self._require_count(count)
        return count

    def __bool__(self) -> bool:
        return self.cut.is_never_empty or self.builder.decide(sym.ge(self.count, 1))

    def __iter__(self) -> Iterator[Any]:
        count = _unpacked_into(sys._getframe(1))
        return iter(self._all() if count is None else self.exactly(count))

    def __reversed__(self) -> Iterator[Any]:
        return reversed(self._all())

    def __add__(self, other: Any) -> list[Any]:
        return [*self, *other]

    def __radd__(self, other: Any) -> list[Any]:
        return [*other, *self]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self._all()[index]
        builder = self.builder
        with operating("pieces[i]", builder):
            index, count = as_size(admit(index, builder), builder), self.count
            message = say(_NO_SUCH_PIECE, index, count, error=BoundsError)
            if not (self.cut.is_never_empty and index in (0, -1)):
                builder.require(sym.all_of(sym.ge(index, -count), sym.lt(index, count)), message)
            position = sym.select(sym.lt(index, 0), index + count, index)
            return self.item(builder.facts.simplify(position))[0]

    def map(self, function: Callable[..., Any], *others: Any) -> Any:
        """`function(piece, *others' pieces)` for each piece, traced once and run as a loop."""
        return self._loop_or_unroll(
            others,
            lambda: Mapped(function, [self, *others]),
            lambda pieces: pieces.map(function, *others),
        )

    def fold(self, function: Callable[..., Any], state: Any, *others: Any) -> Any:
        """The last `state = function(state, piece, *others' pieces)`, computed by a loop."""
        sources = [self, *others]

        def step(state: Any, index: Size) -> Any:
            return loops.call(function, self.builder, state, *(s.item(index)[0] for s in sources))

        def as_loop() -> Any:
            with operating("fold", self.builder):
                result = loops.fold(self.builder, self.count, step, state)
            for source in sources:
                source.visited()
            return result

        return self._loop_or_unroll(
            others, as_loop, lambda pieces: pieces.fold(function, state, *others)
        )

    def _loop_or_unroll(
        self,
        others: Sequence[Any],
        as_loop: Callable[[], Any],
        unrolled: Callable[[PieceList], Any],
    ) -> Any:
        for other in others:
            if isinstance(other, Sequence):
                return unrolled(self.exactly(len(other)))
            if not isinstance(other, Pieces):
                _as_list(other, 0)  # Says what it should have been.
            with operating("map", self.builder):
                message = say(_UNEQUAL_COUNTS, self.count, other.count)
                self.builder.require(sym.eq(self.count, other.count), message)
        count = self.count
        if isinstance(count, int) and count <= (
            FEW if isinstance(self.cut.partition, Listed) else 1
        ):
            return unrolled(self.exactly(count))
        try:
            return as_loop()
        except TraceError:  # Python took a decision that may differ from piece to piece.
            if not (isinstance(count, int) or self.builder.can_specialize or self.cut.usual_count):
                raise
        return unrolled(self._all())

    def __repr__(self) -> str:
        return f"Pieces({sym.show(self.count)} from {self.cut.name})"


def _unpacked_into(frame: FrameType) -> int | None:
    """The number of targets, if `frame` is at an assignment such as `a, b = pieces`.

    Python's iteration protocol does not pass that number on, but the instruction holds it.
    """
    for instruction in dis.get_instructions(frame.f_code):
        if instruction.offset == frame.f_lasti and instruction.opname == "UNPACK_SEQUENCE":
            return instruction.arg
    return None


@dataclass(eq=False, repr=False)
class Cut(Pieces):
    """The narrows of `whole` along `dim` that `partition` gives.

    `usual_count` is what Python may take the count to be where it cannot look at a call.
    """

    name: str
    whole: Tensor
    dim: int
    partition: Partition
    drops_axis: bool = False
    usual_count: int | None = None

    def __post_init__(self) -> None:
        self.builder, self.cut = self.whole.builder, self

    @property
    def is_never_empty(self) -> bool:
        return self.builder.facts.proves(self.partition.surely_has_pieces)

    @property
    def is_uniform(self) -> bool:
        return isinstance(self.partition, Balanced) and self.partition.longer == 0

    def _narrow(self, piece: Piece) -> Tensor:
        view = self.whole.apply(Narrow(self.dim, *piece))
        return without_dims(view, [self.dim]) if self.drops_axis else view

    def item(self, index: Size) -> tuple[Tensor, Size]:
        partition = self.partition
        if isinstance(partition, Listed) and not (
            isinstance(index, int) and 0 <= index < partition.count
        ):
            partition = tabulate(partition, self.whole.sizes[self.dim], self.builder)
        piece = partition.piece(index)
        return self._narrow(piece), self.builder.facts.simplify(piece[1])

    def listed(self, count: int) -> PieceList:
        return PieceList(map(self._narrow, self.partition.pieces(count)))


class Mapped(Pieces):
    """A function of each piece. It is traced once, and emitted where a piece is needed."""

    def __init__(self, function: Callable[..., Any], sources: Sequence[Pieces]) -> None:
        first = sources[0]
        self.builder, self.cut = first.builder, first.cut
        self.is_regular = all(
            source.is_regular
            and (source.cut.is_uniform or source.cut.partition == first.cut.partition)
            for source in sources
        )

        def body(index: Size) -> tuple[Any, Size]:
            pieces, lengths = zip(*(source.item(index) for source in sources), strict=True)
            return loops.call(function, self.builder, *pieces), lengths[0]

        with operating("map", self.builder):
            self._template = loops.Template(self.builder, self.count, body)
            # The function's checks hold for every piece, also for those that nothing reads.
            self._checks = self._template.run_checks()
        for source in sources:
            source.visited()

    def item(self, index: Size) -> tuple[Any, Size]:
        return self._template.at(index)

    def listed(self, count: int) -> PieceList:
        pieces = PieceList(self.item(index)[0] for index in range(count))
        self.visited()
        return pieces

    def visited(self) -> None:
        if self._checks is not None and self.builder.withdraw(self._checks):
            self._checks = None
