import json

from cnncalc.cli.options import Output
from cnncalc.cli.output import write_stdout
from cnncalc.common.files import check_writable, write_file
from cnncalc.spec.schema import spec_schema


def schema(output: Output = None) -> None:
    """Print the JSON Schema of specs, with which an editor can complete and check them."""
    text = json.dumps(spec_schema()) + "\n"
    if output:
        check_writable(output)
        write_file(output, text)
    else:
        write_stdout(text)
