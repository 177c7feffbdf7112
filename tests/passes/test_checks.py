import numpy as np
import pytest

import partita as pt
from partita.graph import Check
from tests.passes.harness import Case


def test_a_later_check_on_shapes_simplifies_earlier_work(device):
    case = Case(device, lambda lib, x, y: ((x + y).exp(), lib.stack([x, y])), ("n",), ("m",))
    assert isinstance(case.graph.steps[0], Check)
    assert "expand" not in case.operators
    case.agrees(n=[0, 3], m=[0, 3])
    with pytest.raises(pt.ShapeError, match="stack"):
        case.model(*case.examples(n=3, m=1))


def test_a_check_stays_behind_a_decision_that_python_took_on_data(device):
    model = pt.jit(lambda x: x.narrow(0, 0, 3) * 2 if x.sum() > 0 else x + 1, device=device)
    assert model(np.ones(4, np.float32)).tolist() == [2, 2, 2]
    assert model(np.zeros(1, np.float32)).tolist() == [1]
