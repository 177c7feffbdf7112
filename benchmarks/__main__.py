"""Times Partita beside its peers, and prints Markdown tables: `python -m benchmarks`."""

import argparse
import logging
import os
import warnings

SUITES = (
    "blocks", "networks", "decoding", "changing_shapes", "ways_in", "bfloat16", "held_out_blocks",
    "held_out_networks", "starts",
)  # fmt: skip


def main():
    cores = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"some of {', '.join(SUITES)}; all by default")
    parser.add_argument("--threads", type=int, default=len(cores))
    parser.add_argument("--seconds", type=float, default=0.28, help="for each engine on each row")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="just these blocks or models")
    parser.add_argument("--chart", metavar="FILE", help="draw the blocks and the networks")
    settings = parser.parse_args()
    if unknown := set(settings.suites) - set(SUITES):
        parser.error(f"there is no suite {unknown.pop()!r}")

    # JAX has no setting for its threads, and sizes its pool by this when it is imported.
    os.sched_setaffinity(0, cores[: settings.threads])
    os.environ.update(ORT_DISABLE_TELEMETRY="1", PARTITA_CACHE="off")
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    from benchmarks import machine, report, starts, suites

    flops = machine.peak_flops(settings.threads)
    bandwidth = machine.read_bandwidth(2**30, settings.threads)
    print(f"{settings.threads} threads: {flops / 1e9:.0f} GFLOP/s, {bandwidth / 1e9:.0f} GB/s")
    charted = {}
    for name in settings.suites or SUITES:
        print(f"\n## {name}\n", flush=True)
        if name == "starts":
            print(starts.table(settings))
        elif rows := list(getattr(suites, name)(settings)):
            print(
                report.table(rows), report.summary(rows, "blocks" in name), sep="\n\n", flush=True
            )
            if name in ("blocks", "networks"):
                charted[name] = rows
    if settings.chart:
        report.chart(charted, settings.chart)


if __name__ == "__main__":
    main()
