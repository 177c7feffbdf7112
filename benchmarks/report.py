"""Rows as Markdown tables, and as a chart."""

from statistics import geometric_mean

CLASSES = ("small", "medium", "large")


def _time(seconds):
    if seconds is None:
        return ""
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * scale:.3g} {unit}"


def table(rows):
    ours = list(dict.fromkeys(key for row in rows for key in row.ours))
    theirs = list(dict.fromkeys(key for row in rows for key in row.peers))
    has_limit = any(row.least for row in rows)
    lines = [
        [
            "",
            "Size",
            *(f"Partita, {way}" for way in ours),
            *theirs,
            "Speed-up",
            *["Of limit"] * has_limit,
        ]
    ]
    lines.append(["---"] * 2 + ["--:"] * (len(lines[0]) - 2))
    for row in rows:
        times = [*map(row.ours.get, ours), *map(row.peers.get, theirs)]
        share = [f"{row.least / row.ours[ours[0]]:.0%}"] if has_limit else []
        lines.append([row.name, row.size, *map(_time, times), f"{row.speedup():.2f}x", *share])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def summary(rows, by_class=False):
    def mean(rows, way=None):
        return f"{geometric_mean(row.speedup(way) for row in rows):.2f}x"

    ways = [way for way in rows[0].ours if all(way in row.ours for row in rows)]
    text = "Geometric mean: " + ", ".join(f"{mean(rows, way)} ({way})" for way in ways)
    if by_class:
        text += ". By size: " + ", ".join(f"{c} {mean(rows[n::3])}" for n, c in enumerate(CLASSES))
    return f"{text}. Worst row: {min(row.speedup() for row in rows):.2f}x."


def chart(suites, path):
    """Each row's speed-up over its best peer, on a logarithmic axis."""
    from matplotlib import pyplot, ticker

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "partita", "font.size": 9})
    heights = [len({row.name for row in rows}) + 1 for rows in suites.values()]
    figure, panels = pyplot.subplots(
        len(suites), figsize=(7, 0.3 * sum(heights) + 0.7), sharex=True, height_ratios=heights,
        squeeze=False, layout="constrained",
    )  # fmt: skip
    for (title, rows), (panel,) in zip(suites.items(), panels, strict=True):
        names = list(dict.fromkeys(row.name for row in rows))
        for place, name in enumerate(names):
            own = [row.speedup() for row in rows if row.name == name]
            classes = CLASSES if len(own) == 3 else CLASSES[::2]
            for kind, speedup in zip(classes, own, strict=False):
                style = {"ms": 4 + 2.5 * CLASSES.index(kind), "color": f"C{CLASSES.index(kind)}"}
                panel.plot(speedup, place, "o", alpha=0.8, label=None if place else kind, **style)
        panel.axvline(1, color="black", linewidth=1)
        panel.set(
            xscale="log", yticks=range(len(names)), yticklabels=names, ylim=(len(names) - 0.5, -0.5)
        )
        panel.set_title(title.replace("_", " ").capitalize(), loc="left")
        panel.xaxis.set_major_locator(ticker.FixedLocator([1, 1.5, 2, 3, 5, 10, 20, 50]))
        panel.xaxis.set_major_formatter("{x:g}x")
        panel.xaxis.set_minor_locator(ticker.NullLocator())
        panel.grid(alpha=0.3)
    panels[0, 0].legend(loc="lower right")
    panels[-1, 0].set_xlabel("The best peer's time over Partita's")
    figure.savefig(path, metadata={"Date": None, "Creator": None, "Format": None, "Type": None})
