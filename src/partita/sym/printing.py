"""Sizes and conditions as the Python that would compute them."""

from partita.sym.expr import (
    Broadcast,
    Compare,
    Condition,
    Expr,
    Extremum,
    FloorDiv,
    Junction,
    Monomial,
    Select,
    Size,
    Sum,
    Symbolic,
    Variable,
    from_terms,
)

_LONGEST = 1000


def show(value: Size | Condition | Symbolic) -> str:
    if isinstance(value, Symbolic) and value.length > _LONGEST:
        return f"<a formula of {', '.join(sorted(v.name for v in value.variables)[:8])}>"
    match value:
        case Variable():
            return value.name
        case Sum(items):
            return _show_sum(value, items)
        case FloorDiv(dividend, divisor):
            return f"{_operand(dividend)} // {_operand(divisor)}"
        case Extremum(kind, members):
            return f"{kind}({', '.join(map(show, members))})"
        case Broadcast(members):
            return f"broadcast({', '.join(map(show, members))})"
        case Select(condition, if_true, if_false):
            return f"({show(if_true)} if {show(condition)} else {show(if_false)})"
        case Compare(relation, operand):
            return _show_comparison(relation, operand)
        case Junction(kind, conditions):
            shown = (f"({show(c)})" if isinstance(c, Junction) else show(c) for c in conditions)
            return f" {kind} ".join(shown)
    return str(value)


def show_shape(shape: tuple[Size, ...]) -> str:
    return f"({', '.join(map(show, shape))}{',' if len(shape) == 1 else ''})"


def _operand(size: Size) -> str:
    return f"({show(size)})" if isinstance(size, Sum | FloorDiv) else show(size)


def _as_remainder(size: Expr) -> str | None:
    for part in size.children:
        if isinstance(part, FloorDiv) and size == part.dividend - part.divisor * part:
            return f"{_operand(part.dividend)} % {_operand(part.divisor)}"
    return None


def _show_sum(size: Sum, items: tuple[tuple[Monomial, int], ...]) -> str:
    if remainder := _as_remainder(size):
        return remainder
    text = ""
    for monomial, scale in sorted(items, key=lambda item: item[1] < 0):
        factors: list[Size] = [abs(scale), *monomial] if abs(scale) != 1 else [*monomial] or [1]
        bare = len(factors) == 1 and (text or scale > 0)
        term = show(factors[0]) if bare else "*".join(map(_operand, factors))
        sign = "-" if scale < 0 else "+"
        text += f" {sign} {term}" if text else sign.strip("+") + term
    return text


def _show_comparison(relation: str, value: Expr) -> str:
    if relation != ">=" and isinstance(opposite := -value, Expr):
        if remainder := _as_remainder(value) or _as_remainder(opposite):
            return f"{remainder} {relation} 0"
    left = from_terms({monomial: scale for monomial, scale in value.terms.items() if scale > 0})
    right = left - value
    if isinstance(left, int):
        return f"{show(right)} {relation.replace('>', '<')} {left}"
    return f"{show(left)} {relation} {show(right)}"
