"""`cnncalc.probe`: will this architecture train?"""

from collections.abc import Sequence

from cnncalc.commands.probe.result import Probe
from cnncalc.commands.profile.settings import Progress
from cnncalc.errors import Error, require_torch
from cnncalc.resolve import ArgsLike, InputLike, ModelLike, resolve_all, several


def probe(
    model: "ModelLike | Sequence[ModelLike]",
    input: InputLike = None,
    batch: int | None = None,
    args: ArgsLike = None,
    *,
    device: str | None = None,
    init: str | None = None,
    seed: int = 0,
    steps: int = 0,
    learning_rate: float | None = None,
    schedule: str | None = None,
    precision: str | None = None,
    optimizer: str | None = None,
    weight_decay: float | None = None,
    clip_norm: float | None = None,
    clip_value: float | None = None,
    progress: Progress | None = None,
) -> Probe:
    """Activation variance and gradient norm by depth at initialisation, and with `steps` the loss on one fixed batch.

    A live module is copied first. PyTorch's flags and random state are left as they were.
    """
    options = dict(locals())
    if not several(model):
        raise Error("probe needs a model", "for example, cnncalc probe plain34 resnet34")
    models = resolve_all(several(model), input, args)
    require_torch()
    from cnncalc.commands.probe.run import Prober

    return Prober(models, options, progress).run()
