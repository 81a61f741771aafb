"""The forward and backward passes, with everything that a person would write down on the way."""

from typing import NamedTuple

from cnncalc.commands.convolve import grids
from cnncalc.commands.convolve.grids import Grid, Number, Position, Windows
from cnncalc.commands.convolve.problem import Problem
from cnncalc.graph.window import Window


class Forward(NamedTuple):
    padded: list[Grid]
    output: list[Grid]  # by filter; the image itself where there is no kernel
    pooled: list[Grid] | None


class Worked(NamedTuple):
    """One value of a convolution. The lists run over the channels that it sums."""

    filter: int
    at: Position
    patches: list[Grid]
    kernels: list[Grid]
    products: list[Grid]
    sums: list[Number]
    bias: Number | None
    value: Number


class Backward(NamedTuple):
    output: list[Grid]  # the gradient at the feature map, after any pooling is undone
    spread: list[Grid]
    flipped: list[list[Grid]]
    padded_input: list[Grid]
    input: list[Grid]
    kernel: list[list[Grid]]
    bias: list[Number]
    first: Worked | None  # the gradient at the image's first pixel, in its first channel


def forward(problem: Problem) -> Forward:
    padded = [grids.pad(channel, problem.windows, problem.padding_mode) for channel in problem.image]
    windows = grids.unpadded(problem.windows)
    biases = problem.bias or [0] * len(problem.kernel)
    maps = [_convolve(padded, kernels, windows, bias) for kernels, bias in zip(problem.kernel, biases)]
    output, pooling = maps or problem.image, problem.pooling
    pooled = [grids.pool(grid, pooling.windows, pooling.kind) for grid in output] if pooling else None
    return Forward(padded, output, pooled)


def _convolve(channels: list[Grid], kernels: list[Grid], windows: Windows, bias: Number = 0) -> Grid:
    return grids.add((grids.correlate(grid, kernel, windows) for grid, kernel in zip(channels, kernels)), bias)


def work(
    channels: list[Grid], kernels: list[Grid], windows: Windows, index: int, at: Position, bias: Number | None = None
) -> Worked:
    patches = [grids.patch(channel, grids.unpadded(windows), at) for channel in channels]
    products = list(map(grids.multiply, patches, kernels))
    sums = list(map(grids.total, products))
    return Worked(index, at, patches, kernels, products, sums, bias, sum(sums) + (bias or 0))


def backward(problem: Problem, done: Forward, gradient: list[Grid]) -> Backward:
    if pooling := problem.pooling:
        gradient = [grids.unpool(*maps, pooling.windows, pooling.kind) for maps in zip(gradient, done.output)]
    if not problem.kernel:
        return Backward(gradient, [], [], gradient, gradient, [], [], None)
    windows, shape = problem.windows, grids.sizes(problem.image[0])

    # The input's gradient: the flipped kernel, as dilated as before, slides over the spread gradient at stride 1.
    spread = [grids.spread(grid, windows, grids.sizes(done.padded[0])) for grid in gradient]
    flipped = [list(map(grids.flip, kernels)) for kernels in problem.kernel]
    sliding = [Window(window.kernel, dilation=window.dilation) for window in windows]
    by_channel = [list(kernels) for kernels in zip(*flipped)]
    padded = [_convolve(spread, kernels, sliding) for kernels in by_channel]
    corner = (windows[0].before, windows[1].before)

    # The kernel's: the gradient slides over the padded image, with the stride and the dilation exchanged.
    swapped = [Window(size, w.dilation, w.stride) for size, w in zip(grids.sizes(gradient[0]), windows)]
    height, width = grids.sizes(problem.kernel[0][0])

    def kernel_gradient(channel: Grid, grid: Grid) -> Grid:
        return [[work([channel], [grid], swapped, 0, (y, x)).value for x in range(width)] for y in range(height)]

    kernel = [[kernel_gradient(channel, grid) for channel in done.padded] for grid in gradient]
    return Backward(
        gradient,
        spread,
        flipped,
        padded,
        [grids.unpad(grid, shape, windows, problem.padding_mode) for grid in padded],
        kernel,
        list(map(grids.total, gradient)),
        work(spread, by_channel[0], sliding, 0, corner),
    )
