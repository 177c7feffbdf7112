import numpy as np
import torch

import partita as pt
from tests.passes.harness import Case, weights

Q, K, V = (weights(n, 8, seed=seed) for seed, n in enumerate([8, 4, 4]))
WIDE, BIAS, GAIN = weights(8, 12), weights(8), weights(8, seed=1)


def functions(lib):
    return torch.nn.functional if lib is torch else pt


def held(case):
    return sum(node.op.array.size for node in case.nodes("constant"))


def test_products_of_one_input_merge_with_their_biases(device):
    def project(lib, x):
        linear = functions(lib).linear
        return linear(x, Q, BIAS) * 0.5, linear(x, K), linear(x, V, BIAS[:4]).tanh()

    case = Case(device, project, ("b", "n", 8))
    (product,), (addition,) = case.nodes("matmul"), case.nodes("add")
    assert addition.operands[0] is product
    assert held(case) == 16 * 8 + 16
    case.agrees(b=[2, 0, 1], n=[3, 2, 1])


def test_a_weight_with_another_use_is_not_copied(device):
    def tied(lib, x, y):
        return x @ Q, x @ WIDE, y @ Q

    case = Case(device, tied, ("n", 8), ("m", 8))
    assert held(case) == Q.numel() + WIDE.numel()
    case.agrees(n=[3], m=[2])


def test_a_product_that_is_also_used_unscaled_keeps_its_weight(device):
    def both(lib, x):
        y = x @ Q
        return y, y * GAIN

    case = Case(device, both, ("n", 8))
    assert len(case.nodes("mul")) == 1
    case.agrees(n=[3])


def test_only_scales_along_the_channels_are_folded(device):
    rows, infinite = GAIN[:, None], torch.where(GAIN > 0, torch.inf, 1)

    def scaled(lib, x, y):
        return (x @ Q) * rows, (y @ K.T) * infinite[:4]

    case = Case(device, scaled, (8, 8), ("n", 8))
    assert len(case.nodes("mul")) == 2
    case.agrees(n=[3])


def test_batch_norm_is_folded_into_a_convolution(device):
    kernel, mean, variance = weights(8, 2, 3, 3), weights(8, seed=2), weights(8, seed=3).exp()

    def block(lib, x):
        y = functions(lib).conv2d(x, kernel, BIAS, padding=1, groups=2)
        return functions(lib).batch_norm(y, mean, variance, GAIN, BIAS).relu()

    case = Case(device, block, ("b", 4, "h", 8))
    work = [name for name in case.operators if name not in ("constant", "expand", "reshape")]
    assert work == ["convolution", "add", "maximum"]
    case.agrees(b=[1, 2], h=[8, 3])
    (x,) = case.examples(b=1, h=4)
    x[0, 0, 0, 0] = np.nan
    case.agrees_on(x)
