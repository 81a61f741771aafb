"""What every reader gives: a model that can produce its graph at any input size."""

from typing import Protocol

from cnncalc.graph.network import Graph
from cnncalc.spec.inputs import InputRequest
from cnncalc.spec.values import Value


class Model(Protocol):
    """A network that can be read at any input size. Its methods return new models."""

    @property
    def name(self) -> str: ...

    def with_input(self, request: InputRequest) -> "Model": ...

    def with_argument(self, name: str, value: Value) -> "Model":
        """Raises an Error if the model has no such argument."""

    def graph(self, batch: int = 1, explain_sizes: bool = True, training: bool = False) -> Graph:
        """`training` matters to a module whose code takes another path then, as auxiliary heads do."""
