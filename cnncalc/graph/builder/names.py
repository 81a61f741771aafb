"""Unique names for layers."""

from collections.abc import Callable, Iterable


class UniqueNames:
    """Hands out each name once. A repeat gets `joint` and a number, counting from `first`.

    Names with the same `key` count as one. `reserved` ones are for the layers or modules that have them in the model.
    """

    def __init__(
        self,
        taken: Iterable[str] = (),
        reserved: Iterable[str] = (),
        joint: str = "_",
        first: int = 2,
        key: Callable[[str], str] = str,
    ) -> None:
        self.taken, self.reserved = set(map(key, taken)), set(reserved)
        self.joint, self.first, self.key = joint, first, key
        self.counts: dict[str, int] = {}

    def claim(self, wanted: str, is_owner: bool = False) -> str:
        """Only its owner gets a reserved name."""
        name = wanted
        while self.key(name) in self.taken or (name in self.reserved and not (is_owner and name == wanted)):
            count = self.counts[wanted] = self.counts.get(wanted, self.first - 1) + 1
            joint = self.joint or ("_" if wanted[-1:].isdigit() else "")
            name = f"{wanted}{joint}{count}"
        self.taken.add(self.key(name))
        return name
