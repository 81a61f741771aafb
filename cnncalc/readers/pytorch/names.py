"""Names for recorded nodes: the path of the module that each ran in, made unique."""

from collections.abc import Iterable

from cnncalc.graph.network import Graph, Node


class Visit:
    """One call of a module."""

    __slots__ = ("caller", "kind", "name", "nodes", "paths", "size")

    def __init__(self, paths: list[str], kind: str, caller: "Visit | None") -> None:
        self.paths = paths
        self.kind = kind
        self.caller = caller
        self.name = ""
        self.nodes: list[Node] = []  # its own, without those of the modules that it calls
        self.size = 0  # nodes in all


class _Names:
    def __init__(self, reserved: Iterable[str], taken: Iterable[str]) -> None:
        self.reserved = set(reserved)  # for the modules that have these paths
        self.taken = set(taken)
        self.counts: dict[str, int] = {}

    def claim(self, wanted: str, is_own: bool) -> str:
        name = wanted
        while name in self.taken or (name in self.reserved and not (is_own and name == wanted)):
            count = self.counts[wanted] = self.counts.get(wanted, 1) + 1
            name = f"{wanted}_{count}"
        self.taken.add(name)
        return name


def _wanted(visit: Visit, caller: Visit, taken: set[str]) -> tuple[str, str]:
    """Its path, and that path under the name of its caller, so that a block that runs twice stays together."""
    above, name = caller.paths[0], caller.name
    inside = [(path, name + path[len(above) :]) for path in visit.paths if not above or path.startswith(above + ".")]
    if inside:
        return next((found for found in inside if found[1] not in taken), inside[0])
    return visit.paths[0], visit.paths[0] or "model"


def name_nodes(graph: Graph, visits: list[Visit], stored: dict[Node, str], module_paths: Iterable[str]) -> None:
    """A module with one node lends it its path. Other nodes go by their op, and `stored` weights by their own paths."""
    names = _Names(module_paths, (tensor.name for tensor in graph.inputs))
    holders = set()
    for node, path in stored.items():
        _rename(node, names.claim(path, False))
        while path := path.rpartition(".")[0]:
            holders.add(path)
    for visit in reversed(visits):
        visit.size += len(visit.nodes)
        if visit.caller:
            visit.caller.size += visit.size
    for visit in visits:
        if not visit.size:
            continue
        if caller := visit.caller:
            path = visit.paths[0]
            if path and len(visit.paths) == 1 and caller.name == caller.paths[0] and path not in names.taken:
                visit.name = path  # the first call of a module that has one place
                names.taken.add(path)
            else:
                path, wanted = _wanted(visit, caller, names.taken)
                visit.paths, visit.name = [path], names.claim(wanted, True)
            if visit.size == len(visit.nodes) == 1 and visit.name not in holders:
                _rename(visit.nodes[0], visit.name)
                continue
            graph.groups[visit.name] = visit.kind
        prefix = visit.name and visit.name + "."
        for node in visit.nodes:
            _rename(node, names.claim(prefix + node.op.name, False))


def _rename(node: Node, name: str) -> None:
    node.name = name
    if len(node.outputs) == 1:
        node.outputs[0].name = name
    else:
        for index, tensor in enumerate(node.outputs):
            tensor.name = f"{name}:{index}"
