"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from partita.cli import dims

_INPUT_FORMS = (
    "Each is a .npy, .npz, .safetensors or .json file, or a JSON number or list; "
    "put NAME= before it to say which input it is."
)


def _inputs(purpose: str) -> Any:
    return Argument(metavar="INPUTS", help=f"{purpose} {_INPUT_FORMS}", show_default=False)


def _dim(help: str) -> Any:
    return Option("--dim", "-d", parser=dims.parse, metavar="NAME=SIZES", help=help)


Model = Annotated[Path, Argument(metavar="MODEL", help="An .onnx, .pt2 or .partita file.")]
SampleInputs = Annotated[
    list[str] | None, _inputs("A sample call, needed only if the file leaves a rank open.")
]
AllInputs = Annotated[list[str] | None, _inputs("All of the model's inputs.")]
SomeInputs = Annotated[list[str] | None, _inputs("Inputs to use; the others are random.")]
Bounds = Annotated[
    list[dims.Choice] | None,
    _dim("Fix a dynamic axis (`batch=1`), or bound it (`seq=1:512`, multiples: `side=32::32`)."),
]
Sizes = Annotated[
    list[dims.Choice] | None,
    _dim("The sizes to try on a dynamic axis: `batch=1`, `seq=9,61,250` or `seq=1:512`."),
]
OneSize = Annotated[
    list[dims.Choice] | None, _dim("Time the kernels with this size on a dynamic axis: `seq=61`.")
]
Against = Annotated[
    Path | None, Option(metavar="SOURCE", help="The .onnx or .pt2 file that a .partita came from.")
]
Threads = Annotated[
    int | None, Option(min=1, metavar="N", help="Threads for a call.", show_default="every core")
]
Device = Annotated[str, Option(metavar="NAME", help="The back end: cpu, cuda or reference.")]
Precision = Annotated[
    str, Option(metavar="TYPE", help="float32, or bfloat16 to round the operands of products.")
]
Json = Annotated[bool, Option("--json", metavar=" ", help="Print the result as one JSON object.")]
