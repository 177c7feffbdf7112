"""The steps that random programs are made of.

Each takes the generator and a value, and gives an expression that both libraries understand.
It need not be valid: the generator tries it on PyTorch first.
"""

from dataclasses import dataclass

FLOATS = ["float32"] * 6 + ["float64", "float64", "float16", "bfloat16"]
INTEGERS = ["int64", "int64", "int32", "int16", "int8", "uint8"]
DTYPES = [*FLOATS, *FLOATS, *INTEGERS, "bool", "bool", "uint16", "uint32", "uint64"]
WIDTHS = [1, 2, 3, 4, 4, 5, 7, 8, 8, 15, 16, 16, 17, 24, 32, 33, 48, 64]
LONG_WIDTHS = [65, 96, 100, 128, 200, 257, 384, 1030]


@dataclass(frozen=True)
class Kind:
    """`rounds`: floats may differ in their last bits. `decides`: the operands must not."""

    write: object
    weight: int
    rounds: bool
    decides: bool


KINDS = []


def step(weight, *, rounds=False, decides=False):
    return lambda write: KINDS.append(Kind(write, weight, rounds, decides))


def _at(dim, key):
    return f"[{':, ' * dim}{key}]"


@step(8)
def view(g, x):
    dim, order = g.dim(x), g.rng.sample(range(x.rank), x.rank)
    length = g.one_of(0, 1, 3, f"{x}.size({g.dim(x)})")
    return g.one_of(
        f"{x}.permute({order})",
        f"{x}.permute({order})",
        f"{x}.transpose({dim}, -1)",
        f"{x}.unsqueeze({dim})",
        f"{x}.flatten({dim}, {min(dim + 1, x.rank - 1)})",
        f"{x}.unflatten({dim}, ({g.one_of(2, 3, 4)}, -1))",
        f"{x}.reshape({', '.join(f'{x}.size({d})' for d in order)})",
        f"{x}.reshape(-1)",
        f"{x}.unsqueeze({dim}).expand({'-1, ' * dim}{length}{', -1' * (x.rank - dim)})",
        f"{x}.flip({dim})",
        f"{x}.select({dim}, {g.one_of(0, -1, 1, g.size(x))})",
        f"{x}.unfold({dim}, {g.one_of(1, 2, 3)}, {g.one_of(1, 2)})",
        f"{x}.diagonal({g.one_of(0, 1, -1)}, {dim}, -1)",
    )


@step(8)
def cut(g, x):
    dim = g.dim(x)
    n = f"{x}.size({dim})"
    start, stop = (g.one_of("", "", 1, -1, -2, 3, g.size(x)) for _ in range(2))
    return g.one_of(
        f"{x}.narrow({dim}, {g.one_of(0, 1, f'{n} // 3')}, {g.size(x)})",
        f"{x}{_at(dim, f'{start}:{stop}')}",
        f"{x}{_at(dim, f'{start}:{stop}:{g.one_of(2, 3)}')}",
        f"{g.pieces(x, dim)}[{g.one_of(0, 1, -1)}]",
        f"{g.pieces(x, dim)}[{g.one_of(0, 1, -1)}]",
    )


@step(8)
def join(g, x):
    dim, others = g.dim(x), [x, g.like(x), g.like(x), g.value()]
    listed = ", ".join(map(str, [x, *g.rng.choices(others, k=g.one_of(1, 1, 2, 4))]))
    pads = [g.one_of(0, 1, 2, -1) for _ in range(g.one_of(2, 4))]
    return g.one_of(
        f"m.cat([{listed}], {dim})",
        f"m.cat([{listed}], {dim})",
        f"m.stack([{listed}], {dim})",
        f"m.cat([m.tensor_split({x}, 3, {dim})[n] for n in {g.rng.choices(range(3), k=3)}], {dim})",
        f"m.pad({x}, {pads}, {g.one_of('value=1', 'value=0', repr('reflect'), repr('replicate'))})",
        f"{x}.roll({g.one_of(1, -2, g.size(x))}, {dim})",
        f"{x}.repeat({[g.one_of(1, 1, 2, 3) for _ in range(x.rank)]})",
        f"{x}.repeat_interleave(2, {dim})",
    )


@step(10, rounds=True)
def arithmetic(g, x):
    y, name = g.like(x), g.one_of("add", "add", "sub", "mul", "mul")
    number = g.one_of(1, 2, -1, 0.5, 0.3, g.size(x))
    return g.one_of(
        f"m.{name}({x}, {y})",
        f"m.{name}({y}, {x})",
        f"{x} {g.one_of(*'+-*')} ({number})",
        f"{x} / {g.one_of(3, 4, f'm.add(m.abs({y}), m.ones_like({y}))')}",
        f"m.mul(*m.split_even({x}, 2, {g.dim(x)}))",
    )


@step(6, rounds=True)
def function(g, x):
    g.require(x.is_float)
    whole = "tanh sigmoid silu gelu erf sin cos atan asinh softplus elu mish hardswish square"
    return g.one_of(
        f"m.{g.one_of(*whole.split())}({x})",
        f"m.{g.one_of(*whole.split())}({x})",
        f"m.{g.one_of('exp', 'expm1', 'sinh', 'cosh')}({x}.clamp(-4, 2))",
        f"m.{g.one_of('log', 'log1p', 'sqrt', 'rsqrt', 'acosh')}({x}.abs() + 1.5)",
        f"m.{g.one_of('asin', 'acos', 'atanh', 'tan')}({x}.clamp(-0.75, 0.75))",
        f"m.pow({x}.abs() + 0.5, {g.one_of(1.5, -0.3, f'm.clamp({g.like(x)}, -2, 2)')})",
        f"m.where({x} > 0, {x}, {x} * 0.125)",
    )


@step(5)
def choice(g, x):
    y, dim = g.like(x), g.dim(x)
    ramp = f"m.arange({x}.size({dim})).reshape(-1{', 1' * (x.rank - 1 - dim)})"
    return g.one_of(
        f"m.{g.one_of('maximum', 'minimum')}({x}, {y})",
        f"m.{g.one_of('relu', 'abs', 'neg', 'tril', 'triu')}({x})",
        f"m.where({g.like(x, 'bool')}, {x}, {y})",
        f"m.where({ramp} <= m.arange({x}.size(-1)) + {g.size(x)} - 1, {x}, {y})",
        f"{x}.masked_fill({g.like(x, 'bool')}, 1)",
        f"{x}.{g.one_of('amax', 'amin')}({g.dims(x)})",
    )


@step(5, decides=True)
def decision(g, x):
    y, dim = g.like(x), g.dim(x)
    return g.one_of(
        f"m.{g.one_of('lt', 'ge', 'eq', 'ne', 'logical_and')}({x}, {y})",
        f"m.{g.one_of('floor', 'ceil', 'round', 'trunc', 'sign', 'isnan', 'logical_not')}({x})",
        f"{x}.{g.one_of('argmax', 'argmin')}({dim}, keepdim={g.one_of(True, False)})",
        f"({x} > 0).{g.one_of('any', 'all', 'sum')}({dim})",
        f"m.sort({x}, dim={dim}, descending={g.chance(0.5)}, stable=True)[{g.one_of(0, 1)}]",
        f"m.topk({x}, {g.one_of(1, 2, g.size(x))}, {dim})[0]",
        f"m.to({x}.nan_to_num().clamp(0, 100), {g.one_of(*DTYPES)!r})",
    )


@step(3)
def integers(g, x):
    g.require(not x.is_float)
    y, name = g.like(x, x.dtype), g.one_of("floor_divide", "remainder", "fmod")
    return g.one_of(
        f"m.{g.one_of('bitwise_xor', 'bitwise_or', 'bitwise_and')}({x}, {y})",
        f"m.bitwise_{g.one_of('left', 'right')}_shift({x}, {y} & 7)",
        f"m.{name}({x}, m.maximum({y}, m.ones_like({y})))",
        f"m.{name}({x} >> 1, {g.one_of(f'{y} | 1', y)})",
        f"m.to({x}, {g.one_of(*DTYPES)!r})",
    )


@step(2, rounds=True)
def cast(g, x):
    g.require(x.is_exact or not g.is_in_loop)  # The oracle allows for roundings between steps only.
    return f"m.to({x}, {g.one_of(*FLOATS)!r})"


@step(7, rounds=True)
def reduction(g, x):
    dim = g.dim(x)
    code = g.one_of(
        f"{x}.{g.one_of('sum', 'sum', 'mean', 'logsumexp')}({g.dims(x)})",
        f"{x}.sum({g.dims(x)})",
        f"{x} - {x}.mean({dim}, keepdim=True)",
        f"m.var({x}, {dim}, correction=0)",
        f"{x}.clamp(-1, 1).{g.one_of('prod', 'cumprod')}({dim})",
        f"{x}.cumsum({dim})",
        f"{x}.{g.one_of('softmax', 'softmax', 'log_softmax')}({dim})",
    )
    g.require(x.is_float or "softmax" not in code)  # PyTorch would take them if they were empty.
    return code


@step(3, rounds=True)
def norm(g, x):
    if g.chance(0.6):
        weight, bias = (g.weight([x.axes[-1]], x.dtype) for _ in range(2))
        return g.one_of(
            f"m.layer_norm({x}, [{x}.size(-1)], {weight}, {bias}, 0.01)",
            f"m.rms_norm({x}, [{x}.size(-1)], {weight}, 0.01)",
        )
    mean, spread, weight, bias = (g.weight([x.axes[1]], x.dtype) for _ in range(4))
    return g.one_of(
        f"m.batch_norm({x}, {mean}, m.abs({spread}) + 1, {weight}, {bias})",
        f"m.group_norm({x}, {g.one_of(1, 2, 4)}, {weight}, {bias}, 0.01)",
    )


@step(10, rounds=True)
def product(g, x):
    g.require(x.dtype != "bool")
    depth, width, batch = x.axes[-1], g.axis(), x.axes[:-2]
    if depth is None or g.chance(0.2):
        return g.one_of(f"{x} @ {g.like(x, x.dtype)}.mT", f"{x}.mT @ {g.like(x, x.dtype)}")
    batch = g.one_of((), (), batch, batch[-1:])
    weight, flipped = g.weight([*batch, depth, width], x.dtype), g.weight([width, depth], x.dtype)
    other, scale = g.weight([depth, width], x.dtype), g.weight([width], x.dtype)
    return g.one_of(
        f"{x} @ {weight}",
        f"{x} @ {weight} * {scale}",
        f"{x} @ {flipped}.mT",
        f"m.linear({x}, {flipped}, {scale})",
        f"({x} @ {weight}).relu() * ({x} @ {other})",
        f"{flipped} @ {x}.mT",
        f"{x} @ {g.weight([depth], x.dtype)}",
    )


@step(3, rounds=True)
def wide_product(g, x):
    """Large constant weights have schedules of their own."""
    depth, width = g.one_of(128, 131, 192, 300, 1100), g.one_of(64, 128, 130, 200)
    g.require(x.dtype == "float32")
    first, second = g.weight([x.axes[-1], depth], x.dtype), g.weight([depth, width], x.dtype)
    return f"{g.one_of('m.relu', 'm.tanh', '')}({x} @ {first}) @ {second} * 0.03125"


@step(4, rounds=True)
def attention(g, x):
    g.require(x.is_float and x.rank >= 2)
    *batch, queries, depth = x.axes
    keys = key = value = x
    if None not in x.axes and g.chance(0.8):
        keys = g.one_of(queries, g.axis())
        key = g.given([*batch, keys, depth], x.dtype)
        value = g.given([*batch, keys, g.one_of(depth, g.axis())], x.dtype)
    mask = f"(m.arange({key}.size(-2)) <= m.arange({x}.size(-2))[:, None] + {g.size(key)} - 1)"
    if keys is not x and g.chance(0.6):
        mask = g.given(g.one_of([queries, keys], [*batch, 1, keys], [1, keys]), "bool")
    whole, scores = f"m.scaled_dot_product_attention({x}, {key}, {value}", f"{x} @ {key}.mT * 0.3"
    return g.one_of(
        f"{whole})",
        f"{whole}, is_causal=True)",
        f"{whole}, {mask})",
        f"{whole}, m.to({mask}, {x.dtype!r}) * -2, scale=0.5)",
        f"({scores}).softmax(-1) @ {value}",
        f"({scores}).masked_fill(~{mask}, {g.one_of('-1e999', '-1e30')}).softmax(-1) @ {value}",
    )


@step(6, rounds=True)
def convolution(g, x):
    rank, channels = x.rank - 2, x.axes[1]
    g.require(x.is_float and rank in (1, 2, 3) and isinstance(channels, int) and channels)
    groups = g.one_of(1, 1, 1, channels, 2 - channels % 2)
    each = g.one_of(1, 2) if groups == channels > 1 else g.one_of(*WIDTHS)
    window = g.some(rank, 1, 1, 2, 3, 3, 3, 3, 5)
    padding = g.one_of([n // 2 for n in window], g.some(rank, 0, 0, 1, 2))
    options = f"stride={g.some(rank, 1, 1, 2, 3)}, padding={padding}, groups={groups}"
    options += f", dilation={g.some(rank, 1, 1, 1, 2)}"
    options = g.one_of(options, options, f"padding={padding}, groups={groups}")
    bias = g.one_of(None, g.weight([groups * each], x.dtype))
    if g.chance(0.15):
        weight = g.weight([channels, each, *window], x.dtype)
        return f"m.conv_transpose{rank}d({x}, {weight}, {bias}, {options})"
    weight = g.weight([groups * each, channels // groups, *window], x.dtype)
    return f"m.conv{rank}d({x}, {weight}, {bias}, {options})"


@step(2, rounds=True)
def usual_convolution(g, x):
    g.require(x.dtype == "float32" and x.rank in (3, 4))
    images, channels = (x, x.axes[1]) if x.rank == 4 else (f"{x}[None]", x.axes[0])
    g.require(isinstance(channels, int))
    weight = g.given([g.one_of(*WIDTHS), channels, 3, 3], x.dtype, "constant")
    return f"m.conv2d({images}, {weight}, padding={g.one_of(0, 1, 1, (2, 0))})"


@step(2, rounds=True)
def window(g, x):
    rank = x.rank - 2
    g.require(x.is_float and rank in (1, 2))
    options = f"{g.some(rank, 2, 3)}, {g.some(rank, 1, 2)}, {g.some(rank, 0, 1)}"
    smooth = ["linear", "bilinear"][rank - 1]
    return g.one_of(
        f"m.{g.one_of('max', 'avg')}_pool{rank}d({x}, {options}, ceil_mode={g.chance(0.3)})",
        f"m.adaptive_avg_pool{rank}d({x}, {g.some(rank, 1, 2, 3)})",
        f"m.interpolate({x}, scale_factor=2, mode={g.one_of('nearest', smooth)!r})",
    )


def _indices(g, x, dim, axes):
    """Usually inside the axis."""
    raw = g.given(axes, "int64")
    return f"{raw}.abs()" if g.chance(0.1) else f"({raw} % {x}.size({dim}))"


@step(5)
def lookup(g, x):
    dim = g.dim(x)
    count = f"m.arange({g.size(x)}) * {g.one_of(1, 1, 2, -1)} + {g.one_of(0, 1, g.size(x))}"
    if None in x.axes or g.chance(0.6):
        return g.one_of(
            f"{x}.index_select({dim}, {_indices(g, x, dim, [g.axis()])})",
            f"{x}{_at(dim, _indices(g, x, dim, [g.axis(), g.axis()]) + ' - 1')}",
            f"{x}{_at(dim, count)}",
            f"{x}[{_indices(g, x, 0, [3, 1])}, ..., {_indices(g, x, -1, [g.axis()])}]",
        )
    axes = [g.axis() if d == dim else axis for d, axis in enumerate(x.axes)]
    return f"{x}.gather({dim}, {_indices(g, x, dim, axes)})"


@step(3, rounds=True)
def scatter(g, x):
    dim, length = g.dim(x), g.axis()
    axes = [length if d == dim else axis for d, axis in enumerate(x.axes)]
    source, indices = g.given(axes, x.dtype), _indices(g, x, dim, axes)
    return g.one_of(
        f"{x}.scatter_add({dim}, {indices}, {source})",
        f"{x}.scatter({dim}, {indices}, 1)",
        f"{x}.scatter_reduce({dim}, {indices}, {source}, {g.one_of('amax', 'amin', 'sum')!r})",
        f"{x}.index_add({dim}, {_indices(g, x, dim, [length])}, {source})",
        f"m.slice_scatter({x}, {x}{_at(dim, '1::2')} * 2, {dim}, 1, None, 2)",
    )


@step(4, decides=True)
def sized_by_data(g, x):
    dim = g.dim(x)
    flags = f"({x}.movedim({dim}, 0).unsqueeze(-1).flatten(1) > 0).sum(1) % 2"
    return g.one_of(
        f"{x}.nonzero()",
        f"{x}[{x} > 0]",
        f"{x}{_at(dim, f'{flags} == 1')}",
        f"{x}.repeat_interleave({flags} * 2, {dim})",
        f"{x}.narrow({dim}, 0, ({flags}).sum().item())",
    )


@step(6)
def loop(g, x):
    dim = g.dim(x)
    pieces = g.pieces(x, dim)
    piece, body = g.body(f"{pieces}[0]")
    grown = f"lambda s, {piece}: m.cat([s, {body}], {dim})"
    return g.one_of(
        f"m.cat({pieces}.map(lambda {piece}: {body}), {g.one_of(dim, dim, 0)})",
        f"m.cat({pieces}.map(lambda {piece}: {body}), {g.one_of(dim, dim, 0)})",
        f"m.stack({pieces}.map(lambda {piece}: ({body}).amax({dim})), {dim})",
        f"{pieces}.fold({grown}, {x}.narrow({dim}, 0, 0))",
        f"m.cat([{body} for {piece} in m.tensor_split({x}, {g.one_of(2, 3, 5)}, {dim})], {dim})",
    )


@step(2, rounds=True)
def recurrence(g, x):
    dim = g.dim(x)
    pieces, start = g.pieces(x, dim), f"{x}.sum({dim}, keepdim=True)"
    piece, body = g.body(f"{pieces}[0]")
    return f"{pieces}.fold(lambda s, {piece}: -s + ({body}).sum({dim}, keepdim=True), {start})"
