"""The examples compare their own answers with NumPy's."""

import pytest

from examples import pool_packed_batch, route_to_experts


@pytest.mark.parametrize("example", [pool_packed_batch, route_to_experts])
def test_an_example_agrees_with_numpy_from_one_compilation(example, device, capsys):
    example.main(device=device)
    assert capsys.readouterr().out.endswith("equal to NumPy\n1 compilation\n")
