"""A block or an op named as a model, such as `conv(out=64, kernel=3)`: a spec with one layer."""

from typing import NamedTuple

from cnncalc.spec.calls import COMMON_KEYS, Target, parameter_name
from cnncalc.spec.cli_values import read_item
from cnncalc.spec.definitions import Variant
from cnncalc.spec.loading import load_tree
from cnncalc.spec.values import Value, show
from cnncalc.spec.yaml_tree import Item, Source


class SingleLayer(NamedTuple):
    word: str
    target: Target
    stated: dict[str, Item]  # the arguments in its brackets, which take precedence over `--set`

    def variant(self, later: dict[str, Value]) -> Variant:
        source = Source(self.word)
        taken = {parameter_name(self.target, name) for name in self.stated if later and name not in COMMON_KEYS}
        given = {name: read_item(show(value)) for name, value in later.items() if name not in taken} | self.stated
        layer = Item({self.word: Item(given, source)}, source)
        return Variant(load_tree(Item({"layers": Item([layer], source)}, source)).model)
