from pathlib import Path
from typing import Annotated

from typer import Option

from cnncalc.cli.options import Format
from cnncalc.cli.output import Destination
from cnncalc.cli.progress import progress_bar
from cnncalc.commands import calibrate as calibrating
from cnncalc.common.files import check_writable, write_file

Text = str | None


def calibrate(
    device: Annotated[Text, Option(metavar="NAME", help="cuda, cuda:N or cpu. Default: CUDA if there is one.")] = None,
    max_time: Annotated[
        Text, Option(metavar="TIME", help=f"How long to time networks for. Default: {calibrating.DEFAULT_SECONDS}s.")
    ] = None,
    precision: Annotated[
        Text, Option(metavar="NAME", help="fp32, tf32, fp16 or bf16. Default: fp16 on CUDA, fp32 on a CPU.")
    ] = None,
    layout: Annotated[Text, Option(metavar="NAME", help="nchw (the default) or channels_last.")] = None,
    refit: Annotated[
        Path | None, Option(metavar="FILE", help="Fit the timings of an earlier calibration again, and run nothing.")
    ] = None,
    format: Format = None,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="Where to save it, as JSON.")] = Path(
        "calibration.json"
    ),
) -> None:
    """Fit the estimator to this machine's GPU or CPU, and save a file for `estimate --gpu FILE`."""
    destination = Destination(format, None)
    check_writable(output)
    with progress_bar() as progress:
        result = calibrating.calibrate(
            device, max_time=max_time, precision=precision, layout=layout, refit=refit, progress=progress
        )
    write_file(output, result.render("json"))
    destination.finish(result, saved_as=output)
