"""The plot of `cnncalc profile`: each pass's time, and for each row its time by layer and its roofline."""

from collections.abc import Sequence
from functools import partial

from matplotlib.artist import Artist

from cnncalc.analysis.roofline import Work
from cnncalc.measured.rows import Profile, Row
from cnncalc.render.plots.canvas import BLUE, INK, ORANGE, Panel, Place, Plot
from cnncalc.render.plots.marks import (
    NAMED_ROW,
    along_layers,
    layer_bars,
    legend,
    linear_scale,
    log_scale,
    named_bars,
    point_style,
    remark,
    title,
)
from cnncalc.units import format_rate, significant


def plot(profile: Profile) -> Plot:
    bars = [bar for row in profile.rows for bar in _bars(row)]
    rows = [[Panel(partial(_passes, bars), 0.8 + NAMED_ROW * max(len(bars), 1))]]
    for row in profile.rows:
        panels = [Panel(partial(_by_layer, row), 3.1)] if row.layer_times else []
        panels += [Panel(partial(_roofline, row), 3.1)] if row.timings and row.ceilings else []
        rows += [panels] if panels else []
    return Plot(f"{profile.environment['device']}, {profile.settings.mode} mode", rows)


def _bars(row: Row) -> list[tuple[str, float | None, str]]:
    bars: list[tuple[str, float | None, str]] = [
        (f"{row.title}, {name.replace('_', ' ')}", timing.median_ms, significant(timing.median_ms))
        for name, timing in row.timings.items()
    ]
    return [*bars, (row.title, None, row.stop.status.replace("_", " "))] if row.stop else bars


def _passes(bars: list[tuple[str, float | None, str]], place: Place) -> None:
    if bars:
        names, times, texts = zip(*bars)
        named_bars(place, names, times, texts, "Median time (ms)")
    else:
        remark(place, "nothing was timed")


def _by_layer(row: Row, place: Place) -> None:
    title(place, f"{row.title}: time by layer")
    bottoms = [0.0] * len(row.report.graph.nodes)
    entries: list[tuple[Artist, str]] = []
    for (name, times), colour in zip(row.layer_times.items(), (BLUE, ORANGE)):
        tops = [bottom + spent for bottom, spent in zip(bottoms, times.layers_ms)]
        entries.append((layer_bars(place, tops, colour, bottoms), name))
        bottoms = tops
    along_layers(place, row.report.graph)
    linear_scale(place.axes.yaxis)
    place.axes.set_ylabel("Time in eager mode (ms)")
    legend(place, entries)


def _point(works: Sequence[Work], milliseconds: float) -> tuple[float, float] | None:
    """FLOPs for each byte moved, and FLOP/s."""
    flops, moved = 2 * sum(work.macs for work in works), sum(work.bytes for work in works)
    return (flops / moved, 1e3 * flops / milliseconds) if flops and moved and milliseconds > 0 else None


def _roofline(row: Row, place: Place) -> None:
    assert row.ceilings
    axes, (rate, bandwidth) = place.axes, row.ceilings
    title(place, f"{row.title}: roofline")
    series = {}
    if "forward" in row.layer_times:
        times = row.layer_times["forward"].layers_ms
        series["layers, forward"] = [_point([work], spent) for work, spent in zip(row.work("forward"), times)]
    if row.report.complete:
        series |= {name: [_point(row.work(name), timing.median_ms)] for name, timing in row.timings.items()}
    ridge = rate / bandwidth
    intensities, rates = [ridge / 2, ridge * 2], [rate, rate / 2]
    entries: list[tuple[Artist, str]] = []
    for index, (name, points) in enumerate(series.items()):
        if found := list(filter(None, points)):
            xs, ys = zip(*found)
            size, alpha = (3, 0.6) if name not in row.timings else (5.5, 1)
            (marks,) = axes.plot(xs, ys, markersize=size, alpha=alpha, markeredgewidth=0, **point_style(index))
            entries.append((marks, name.replace("_", " ")))
            intensities += xs
            rates += ys
    log_scale(axes.xaxis, intensities)
    log_scale(axes.yaxis, rates)
    left, right = axes.get_xlim()
    (roof,) = axes.plot([left, ridge, right], [left * bandwidth, rate, rate], color=INK, linewidth=1, zorder=1.5)
    axes.set_xlabel(f"FLOPs per byte moved, at {format_rate(bandwidth)}B/s")
    axes.set_ylabel("FLOP/s")
    axes.grid()
    legend(place, [*entries, (roof, "measured roof")])
