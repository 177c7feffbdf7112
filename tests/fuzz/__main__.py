"""Tries a range of seeds, and prints each failure and the counts.

python -m tests.fuzz 0 1000         # random programs
python -m tests.fuzz FILE           # programs as text, with blank lines between them
python -m tests.fuzz onnx 0 1000    # damaged ONNX models
"""

import os
import sys
from pathlib import Path

if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from tests.fuzz import campaign, mutations

    match sys.argv[1:]:
        case ["onnx", first, end]:
            totals = mutations.campaign(range(int(first), int(end)))
        case [first, end]:
            totals = campaign.campaign(range(int(first), int(end)))
        case [path]:
            totals = campaign.campaign(Path(path).read_text().strip().split("\n\n"))
        case _:
            sys.exit(__doc__)
    print(*(f"# {count:7} {name}" for name, count in sorted(totals.items())), sep="\n")
    sys.exit(totals["failures"] > 0)
