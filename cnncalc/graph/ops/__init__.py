"""The primitives of the spec language. Importing this package registers them in `SPEC_OPS`."""

from cnncalc.graph.op import SPEC_OPS
from cnncalc.graph.ops import activation, conv, dense, layout, merge, norm, pool, resize, tokens

__all__ = ["SPEC_OPS", "activation", "conv", "dense", "layout", "merge", "norm", "pool", "resize", "tokens"]
