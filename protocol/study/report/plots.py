"""The report's figures, each an SVG image in a data URL."""

import base64
import io
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from textwrap import fill
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from protocol.study.cells import grouped

Record = dict[str, Any]

GAIN, LOSS, UNDECIDED, PALE, INK = "#0b7285", "#c2410c", "#7b8794", "#e4e7eb", "#1f2933"
_WIDTH = 9.6
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "teamtune",
    "text.parse_math": False,  # A name with dollar signs stays a name.
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "font.size": 9,
    "text.color": INK,
    "axes.edgecolor": UNDECIDED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": PALE,
    "legend.frameon": False,
}


@contextmanager
def plot_style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser draws the text, with its own fonts.
        yield


def verdict(record: Record) -> str:
    low, high = record["confidence_interval_delta_pp"]
    return "gain" if low > 0 else "loss" if high < 0 else "undecided"


def forest(cells: Sequence[Record]) -> str:
    by_setting = grouped(cells, lambda cell: cell["setting_label"])
    lines = len(cells) + len(by_setting)
    figure = _figure(0.75 + 0.24 * lines)
    axes = figure.subplots()
    names, figures = [], []
    for setting, members in by_setting.items():
        names.append(setting)
        figures.append("")
        for cell in sorted(members, key=lambda cell: -cell["mean_delta_pp"]):
            y, (low, high) = len(names), cell["confidence_interval_delta_pp"]
            colour = {"gain": GAIN, "loss": LOSS, "undecided": UNDECIDED}[verdict(cell)]
            seeds = [seed["delta_pp"] for seed in cell["per_seed"]]
            axes.plot(seeds, [y] * len(seeds), "|", color=colour, alpha=0.55, markersize=8)
            axes.plot([low, high], [y, y], color=colour, linewidth=2)
            axes.plot(cell["mean_delta_pp"], y, "o", color=colour)
            names.append(cell["method_label"] + (" (incomplete)" if cell["problems"] else ""))
            figures.append(f"{cell['mean_delta_pp']:+.1f}  ({low:+.1f} to {high:+.1f}, {cell['n_rows']} rows)")
    axes.axvline(0, color=INK, linewidth=0.8)
    axes.set(ylim=(lines - 0.4, -0.6), xlabel="test gain, points")
    axes.set_yticks(range(lines), [_short(name) for name in names])
    for label, numbers in zip(axes.get_yticklabels(), figures, strict=True):
        label.set_fontweight("normal" if numbers else "bold")
    right = axes.secondary_yaxis("right")
    right.set_yticks(range(lines), figures)
    for side in (axes, right):
        side.tick_params(axis="y", length=0)
        side.spines[["left", "right"]].set_visible(False)
    axes.grid(axis="x")
    return _data_url(figure)


def heat_map(cells: Sequence[Record]) -> str:
    methods = sorted({cell["method_label"] for cell in cells})
    settings = list(grouped(cells, lambda cell: cell["setting_label"]))
    gains = np.full((len(methods), len(settings)), np.nan)
    reach = max(1.0, *(abs(cell["mean_delta_pp"]) for cell in cells))
    figure = _figure(0.9 + 0.5 * len(methods), width=max(_WIDTH, 2 + 1.3 * len(settings)))
    axes = figure.subplots()
    for cell in cells:
        y, x = methods.index(cell["method_label"]), settings.index(cell["setting_label"])
        gains[y, x], (low, high) = cell["mean_delta_pp"], cell["confidence_interval_delta_pp"]
        style: Any = {"ha": "center", "color": "white" if abs(gains[y, x]) > 0.63 * reach else INK}
        weight = "normal" if verdict(cell) == "undecided" else "bold"
        axes.text(x, y - 0.02, f"{gains[y, x]:+.1f}", weight=weight, size=10, **style)
        axes.text(x, y + 0.3, f"{low:+.1f} to {high:+.1f}, {cell['n_rows']} rows", size=7, **style)
    edges = np.arange(len(settings) + 1) - 0.5, np.arange(len(methods) + 1) - 0.5
    axes.pcolormesh(*edges, gains, cmap="BrBG", vmin=-1.2 * reach, vmax=1.2 * reach, edgecolors="white", linewidth=2)
    axes.set_xticks(range(len(settings)), [fill(_short(setting), 18) for setting in settings])
    axes.set_yticks(range(len(methods)), [_short(method) for method in methods])
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    axes.invert_yaxis()
    return _data_url(figure)


def learning_curves(curves: Mapping[str, Sequence[Sequence[Record]]], colours: Mapping[str, Any]) -> str:
    """One line for each method."""
    figure = _figure(2.9)
    panels = figure.subplots(1, 2, sharey=True)
    for axes, cost in zip(panels, ("rollouts", "tokens"), strict=True):
        for method, seeds in curves.items():
            label = _short(method) if cost == "tokens" else None
            axes.step(*mean_curve(seeds, cost), ".-", where="post", color=colours[method], markevery=[-1], label=label)
        axes.set(xlabel=cost, xlim=(0, None))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid()
    panels[0].yaxis.set_major_formatter(PercentFormatter(1))
    panels[0].set_ylabel("incumbent's score in the search")
    figure.legend(loc="outside right upper")
    return _data_url(figure)


def mean_curve(seeds: Sequence[Sequence[Record]], cost: str) -> tuple[list[int], list[float]]:
    """From where every seed has a score. One that has stopped keeps its last, so the mean is always over all."""
    start = max(points[0][cost] for points in seeds)
    spent = sorted({point[cost] for points in seeds for point in points if point[cost] >= start})
    scores = []
    for points in seeds:
        latest = np.searchsorted([point[cost] for point in points], spent, side="right") - 1
        scores.append([points[place]["score"] for place in latest])
    return spent, np.mean(scores, axis=0).tolist()


def failure_causes(before: Counter[str], after: Counter[str], rollouts: int) -> str:
    causes = [cause for cause, _ in (before + after).most_common()]
    figure = _figure(0.8 + 0.36 * len(causes))
    axes = figure.subplots()
    for counts, shift, colour, label in ((before, -0.19, "#bcc5ce", "seed prompts"), (after, 0.19, GAIN, "deployed")):
        shares = [counts[cause] / rollouts for cause in causes]
        bars = axes.barh(np.arange(len(causes)) + shift, shares, 0.36, color=colour, label=label)
        axes.bar_label(bars, [f"{share:.1%}" for share in shares], padding=3, size=8)
    axes.set_yticks(range(len(causes)), causes)
    axes.set(xlabel="share of test rollouts", ylim=(len(causes) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.tick_params(axis="y", length=0)
    axes.margins(x=0.1)
    figure.legend(loc="outside right upper")
    return _data_url(figure)


def validation_gap(points: Mapping[str, Sequence[tuple[float, float]]], colours: Mapping[str, Any]) -> str:
    figure = _figure(3.8)
    axes = figure.subplots()
    axes.axline((0, 0), slope=1, color=UNDECIDED, linestyle="--", linewidth=1, label="as good as it looked")
    axes.axhline(0, color=INK, linewidth=0.8)
    for method, gains in points.items():
        axes.plot(*zip(*gains, strict=True), "o", color=colours[method], alpha=0.75, label=_short(method))
    axes.set(xlabel="validation gain, points", ylabel="test gain, points", xlim=(0, None))
    axes.grid()
    figure.legend(loc="outside right upper")
    return _data_url(figure)


def method_colours(methods: Sequence[str]) -> dict[str, Any]:
    palette = matplotlib.colormaps["tab10" if len(methods) <= 10 else "tab20"]
    return {method: palette(number % palette.N) for number, method in enumerate(methods)}


def _figure(height: float, width: float = _WIDTH) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def _short(name: str, limit: int = 56) -> str:
    name = "".join(filter(str.isprintable, name))
    return name if len(name) <= limit else f"{name[: limit // 2]}…{name[-limit // 2 :]}"


def _data_url(figure: Figure) -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
