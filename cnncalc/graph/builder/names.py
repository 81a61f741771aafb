"""Unique names for layers."""

from collections.abc import Iterable


class UniqueNames:
    """Hands out each name once. A repeat gets `joint` and a number, counting from `first`."""

    def __init__(
        self, taken: Iterable[str] = (), reserved: Iterable[str] = (), joint: str = "_", first: int = 2
    ) -> None:
        self.taken = set(taken)
        self.reserved = set(reserved)  # for the layers or modules that have these names in the model
        self.joint, self.first = joint, first
        self.counts: dict[str, int] = {}

    def claim(self, wanted: str, is_owner: bool = False) -> str:
        """Only its owner gets a reserved name."""
        name = wanted
        while name in self.taken or (name in self.reserved and not (is_owner and name == wanted)):
            count = self.counts[wanted] = self.counts.get(wanted, self.first - 1) + 1
            name = f"{wanted}{self.joint}{count}"
        self.taken.add(name)
        return name
