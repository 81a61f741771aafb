from typing import Annotated

from typer import Argument, Option

from cnncalc.cli.options import Format, Output
from cnncalc.cli.output import Destination

_FILE_HELP = "YAML or JSON with an `image` and a `kernel`, channels first; - reads stdin. Options override its keys."
_PADDING_HELP = "zero (the default) or reflect, to keep the size at stride 1; valid for none; or a number."


def convolve(
    file: Annotated[str, Argument(metavar="FILE", help=_FILE_HELP, show_default=False)],
    stride: Annotated[str | None, Option("--stride", metavar="N", help="One number, or ROWSxCOLS.")] = None,
    dilation: Annotated[str | None, Option("--dilation", metavar="N", help="One number, or ROWSxCOLS.")] = None,
    padding: Annotated[str | None, Option("--padding", metavar="KIND", help=_PADDING_HELP)] = None,
    padding_mode: Annotated[
        str | None, Option("--padding-mode", metavar="NAME", help="zeros, reflect, replicate or circular.")
    ] = None,
    pool: Annotated[str | None, Option("--pool", metavar="KIND", help="Pool the result: max or avg.")] = None,
    pool_size: Annotated[str | None, Option("--pool-size", metavar="N", help="Its window; 2 by default.")] = None,
    pool_stride: Annotated[str | None, Option("--pool-stride", metavar="N", help="The window by default.")] = None,
    backward: Annotated[bool, Option("--backward", help="Work the backward pass too.")] = False,
    at: Annotated[str | None, Option("--at", metavar="ROW,COL", help="The position to work; 0,0 by default.")] = None,
    all: Annotated[bool, Option("--all", help="Work every position.")] = False,
    format: Format = None,
    output: Output = None,
) -> None:
    """Work one convolution by hand: the padded patch, each channel's products and sum, and the feature map."""
    from cnncalc.commands import convolve as convolving

    destination = Destination(format, output, [file])
    result = convolving.convolve(
        file,
        stride=stride,
        dilation=dilation,
        padding=padding,
        padding_mode=padding_mode,
        pool=pool,
        pool_size=pool_size,
        pool_stride=pool_stride,
        backward=backward or None,
        at=at,
        every_position=all,
    )
    destination.finish(result)
