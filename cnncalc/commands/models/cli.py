from typing import Annotated

from typer import Argument

from cnncalc.cli.options import Format, Output
from cnncalc.cli.output import Destination, write_stdout
from cnncalc.commands.models import Catalog, starter_yaml
from cnncalc.common.files import check_writable, write_file
from cnncalc.errors import Error


def models(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="A model, block or layer.", show_default=False)] = None,
    format: Format = None,
    output: Output = None,
) -> None:
    """List the built-in models, blocks and layers, or print the YAML of one."""
    if name is None:
        Destination(format, output).finish(Catalog())
    if format not in (None, "yaml"):
        raise Error("models NAME always prints YAML", "leave out --format")
    if output:
        check_writable(output)
        write_file(output, starter_yaml(name))
    else:
        write_stdout(starter_yaml(name))
