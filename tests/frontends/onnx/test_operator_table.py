from pathlib import Path

from partita.frontends.onnx.operator_table import page


def test_the_docs_list_the_operators_that_the_code_has():
    path = Path(__file__).parents[3] / "docs" / "onnx-operators.md"
    assert path.read_text() == page(), "regenerate it with the command at its top"
