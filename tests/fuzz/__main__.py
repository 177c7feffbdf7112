"""Tries the programs of a range of seeds, and prints each failure, shrunk, and the counts.

python -m tests.fuzz 0 1000
python -m tests.fuzz FILE      # programs as text, with blank lines between them
"""

import os
import sys
from pathlib import Path

if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from tests.fuzz.campaign import campaign

    match sys.argv[1:]:
        case [first, end]:
            totals = campaign(range(int(first), int(end)))
        case [path]:
            totals = campaign(Path(path).read_text().strip().split("\n\n"))
        case _:
            sys.exit(__doc__)
    print(*(f"# {count:7} {name}" for name, count in sorted(totals.items())), sep="\n")
    sys.exit(totals["failures"] > 0)
