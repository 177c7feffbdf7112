"""PyTorch's higher-order operators: branches, loops, and regions that only change a mode."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch.fx import GraphModule

from partita import graph, ops, sym
from partita.errors import UnsupportedError
from partita.frontends.pytorch.memory import Cell, contents, held
from partita.frontends.pytorch.numbers import as_condition
from partita.frontends.pytorch.site import Site
from partita.graph import Iteration, Node, Part
from partita.ops.promotion import as_tensor
from partita.ops.randomness import derive_seed
from partita.ops.tensor import Tensor, plain
from partita.sym import Condition, Symbol

Run = Callable[[GraphModule, Sequence[Any]], Any]
_FOREVER = 2**62


def call(name: str, site: Site, run: Run, *args: Any) -> Any:
    if name not in RULES:
        raise UnsupportedError
    return RULES[name](site, run, *args)


def _read_only(operands: Sequence[Any]) -> list[Any]:
    """A body's operands. A change to one would not reach the code around the body."""
    values: list[Any] = held(list(operands))
    for value in values:
        if isinstance(value, Cell):
            value.freeze("it changes an operand of a branch or a loop; clone that first")
    return values


def _nodes(site: Site, values: Sequence[Any]) -> list[Node]:
    return [as_tensor(plain(contents(value)), site.builder).node for value in values]


def _values(site: Site, nodes: Sequence[Node], like: Sequence[Any]) -> list[Any]:
    """Tensors, but integers where `like` has them, since a body passes those on as tensors."""
    tensors = (Tensor(node, site.builder) for node in nodes)
    pairs = zip(tensors, like, strict=True)
    return [x if hasattr(example, "dtype") else ops.item(x) for x, example in pairs]


@contextmanager
def _iteration(site: Site, index: Symbol) -> Iterator[None]:
    """Gives each iteration random numbers of its own."""
    outer = site.assumptions.seed
    site.assumptions.seed = None if outer is None else derive_seed(outer, index)
    yield
    site.assumptions.seed = outer


def _cond(
    site: Site, run: Run, condition: Any, if_true: Any, if_false: Any, operands: Sequence[Any]
) -> Any:
    given = contents(operands)
    results = graph.branch(
        site.builder,
        as_condition(contents(condition)),
        lambda: _nodes(site, run(if_true, _read_only(given))),
        lambda: _nodes(site, run(if_false, _read_only(given))),
    )
    return held(_values(site, results, site.recorded))


def _while_loop(
    site: Site, run: Run, test: Any, body: Any, initial: Sequence[Any], others: Sequence[Any]
) -> Any:
    fixed, first = contents(others), _nodes(site, initial)

    def operands(carried: Sequence[Node]) -> list[Any]:
        return _read_only([*_values(site, carried, site.recorded), *fixed])

    def goes_on(carried: Sequence[Node]) -> Condition:
        answer = run(test, operands(carried))
        condition: Condition = as_condition(
            contents(answer[0] if isinstance(answer, Sequence) else answer)
        )
        return condition

    def step(index: Symbol, carried: list[Node]) -> Iteration:
        with _iteration(site, index):
            after = _nodes(site, run(body, operands(carried)))
            return Iteration(after, stop=sym.negate(goes_on(after)))

    last = graph.loop(site.builder, sym.select(goes_on(first), _FOREVER, 0), first, step)
    return held(_values(site, last, site.recorded))


def _scan(
    site: Site,
    run: Run,
    body: Any,
    initial: Sequence[Any],
    inputs: Sequence[Any],
    others: Sequence[Any],
) -> list[Any]:
    fixed, wholes = contents(others), contents(inputs)
    count, kept = wholes[0].sizes[0], len(initial)

    def step(index: Symbol, carried: list[Node]) -> Iteration:
        state = [Tensor(node, site.builder) for node in carried]
        rows = [ops.select(whole, 0, index) for whole in wholes]
        with _iteration(site, index):
            results = run(body, _read_only([*state, *rows, *fixed]))
        made = (ops.unsqueeze(contents(result), 0) for result in results[kept:])
        parts = [Part(row.node, 0, (count, *row.sizes[1:])) for row in made]
        return Iteration(_nodes(site, results[:kept]), parts)

    results = graph.loop(site.builder, count, _nodes(site, initial), step)
    return [Cell(Tensor(node, site.builder)) for node in results]


def _autocast(
    site: Site, run: Run, device: str, dtype: Any, enabled: bool, cache: Any, body: Any, *args: Any
) -> Any:
    if enabled and device in ("cpu", "cuda"):
        raise UnsupportedError("autocast changes dtypes unseen; convert the module instead")
    return run(body, args)


RULES: dict[str, Callable[..., Any]] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "scan": _scan,
    "map_impl": lambda site, run, body, inputs, others: _scan(site, run, body, (), inputs, others),
    "wrap_with_autocast": _autocast,
    "wrap_with_set_grad_enabled": lambda site, run, enabled, body, *args: run(body, args),
}
