"""Makes a failing program smaller, for as long as it fails in the same way."""

import re
from dataclasses import replace

from tests.fuzz.program import NAME, Step


def _bypassed(program, name, operand):
    def renamed(text):
        return re.sub(rf"\b{name}\b", operand, text)

    steps = {n: Step(renamed(s.code), s.rounds) for n, s in program.steps.items() if n != name}
    return replace(
        program, steps=steps, results=tuple(dict.fromkeys(map(renamed, program.results)))
    )


def _smaller(program):
    steps, calls = program.steps, program.calls
    if len(calls) > 1:
        yield from (replace(program, calls=(call,)) for call in calls)
    if program.results != tuple(steps)[-1:] or program.pruned() != program:
        yield from (replace(program, results=(name,)).pruned() for name in steps)
    yield from (replace(program, results=(name,)).pruned() for name in list(steps)[:-1])
    for name in program.settings:
        yield replace(program, settings={n: v for n, v in program.settings.items() if n != name})
    for name, step in steps.items() if len(steps) > 1 else ():
        for operand in dict.fromkeys(NAME.findall(step.code)):
            shorter = _bypassed(program, name, operand)
            yield shorter.pruned(shorter.steps)
    if len(calls) == 1:
        for axis, size in calls[0].items():
            for less in sorted({1, 2, size // 2, size - 1} & {*range(1, size)}):
                yield replace(program, calls=(calls[0] | {axis: less},))


def shrunk(program, still_fails, attempts=80):
    tried = {str(program)}
    while True:
        for candidate in _smaller(program):
            if str(candidate) not in tried and candidate.inputs and len(tried) <= attempts:
                tried.add(str(candidate))
                if still_fails(candidate):
                    program = candidate
                    break
        else:
            return program
