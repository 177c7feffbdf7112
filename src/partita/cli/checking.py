"""Compares a model's answers with those of its source's own runtime."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Literal

import numpy as np

from partita.cli import terminal
from partita.cli.engines import Oracle, RefusedError
from partita.cli.subject import Subject
from partita.cli.terminal import one_line, show_sizes
from partita.dtypes import BFLOAT16, FLOAT16, FLOAT64, Array, is_float
from partita.errors import Error
from partita.explain.wording import counted

_TOLERANCE = 1e-4
_LOOSER = {FLOAT16: 1e-2, BFLOAT16: 5e-2}


@dataclass(frozen=True)
class Case:
    """`error` is the largest over the outputs of: the difference's norm over the answer's norm."""

    sizes: Mapping[str, int]
    verdict: Literal["agrees", "differs", "refused", "both refuse", "no answer to compare with"]
    error: float | None = None
    detail: str = ""

    @property
    def has_failed(self) -> bool:
        return self.verdict in ("differs", "refused")


def compare(
    subject: Subject,
    oracle: Oracle,
    sizes: Mapping[str, int],
    arrays: Mapping[str, Array],
    tolerance: float | None,
) -> Case:
    try:
        expected: list[Array] | Error = oracle(subject.arguments(arrays))
    except RefusedError as refusal:
        expected = refusal
    try:
        actual = subject.run(arrays)
    except Error as refusal:
        is_shared = isinstance(expected, Error)
        return Case(sizes, "both refuse" if is_shared else "refused", None, one_line(str(refusal)))
    if isinstance(expected, Error):
        return Case(sizes, "no answer to compare with", None, str(expected))
    if tolerance is None and subject.model.options.precision == "bfloat16":
        tolerance = _LOOSER[BFLOAT16]
    return judged(sizes, actual, expected, tolerance)


def judged(
    sizes: Mapping[str, int],
    actual: Mapping[str, Array],
    expected: Sequence[Array],
    tolerance: float | None,
) -> Case:
    if len(actual) != len(expected):
        return Case(sizes, "differs", None, f"{len(actual)} outputs, not {len(expected)}")
    worst = 0.0
    for (name, ours), theirs in zip(actual.items(), expected, strict=True):
        if mismatch := _mismatch(ours, theirs):
            return Case(sizes, "differs", None, f'"{name}" {mismatch}')
        error = _relative_error(ours, theirs) if is_float(theirs.dtype) else 0.0
        allowed = _LOOSER.get(theirs.dtype, _TOLERANCE) if tolerance is None else tolerance
        if not error <= allowed:
            return Case(sizes, "differs", error, f'"{name}" is off by more than {allowed:g}')
        worst = max(worst, error)
    return Case(sizes, "agrees", worst)


def _mismatch(ours: Array, theirs: Array) -> str:
    """Of what has to be exact: the type, each integer, and each NaN or infinity."""
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return f"is {ours.dtype}{list(ours.shape)}, not {theirs.dtype}{list(theirs.shape)}"
    wrong = (ours != theirs) & ((ours == ours) | (theirs == theirs))
    if is_float(theirs.dtype):
        wrong &= ~(np.isfinite(ours) & np.isfinite(theirs))
    if not wrong.any():
        return ""
    index = tuple(np.argwhere(wrong)[0].tolist())
    return f"has {ours[index]}, not {theirs[index]}, at {list(index)}"


def _relative_error(ours: Array, theirs: Array) -> float:
    """Where the answer is all zeros, the norm of the difference itself."""
    finite = np.isfinite(theirs)
    actual, expected = (array[finite].astype(FLOAT64) for array in (ours, theirs))
    scale = abs(expected).max(initial=0) or 1.0  # So that the squares cannot overflow.
    difference = np.linalg.norm(actual / scale - expected / scale)
    return float(difference / (np.linalg.norm(expected / scale) or 1.0))


def report(cases: Sequence[Case], title: str, *, json: bool) -> None:
    """Prints the verdicts against the runtime `title`. It is an error unless they pass."""
    verdicts, failures = Counter(c.verdict for c in cases), sum(c.has_failed for c in cases)
    if json:
        passed = not failures and verdicts["agrees"] > 0
        terminal.as_json({"against": title, "passed": passed, "cases": list(map(asdict, cases))})
    else:
        terminal.table([("sizes", "error", "verdict"), *map(_row, cases)])
        tally = ", ".join(f"{verdict}: {count}" for verdict, count in verdicts.items())
        terminal.say(f"{counted(len(cases), 'shape')} against {title}; {tally}")
    if failures:
        raise Error(f"{failures} of {counted(len(cases), 'shape')} failed against {title}")
    if not verdicts["agrees"]:
        raise Error(f"no call was answered by both Partita and {title}; give inputs that suit")


def _row(case: Case) -> tuple[str, str, str]:
    error = "" if case.error is None else f"{case.error:.1e}"
    verdict = case.verdict.upper() if case.has_failed else case.verdict
    return show_sizes(case.sizes), error, verdict + (f": {case.detail}" if case.detail else "")
