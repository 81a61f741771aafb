"""The PyTorch and Keras spellings of ops, arguments and words."""

import re
from functools import lru_cache


@lru_cache(maxsize=1024)
def fold(name: str) -> str:
    """Names ignore case, underscores and hyphens."""
    return name.lower().replace("_", "").replace("-", "")


def _table(spellings: dict[str, str]) -> dict[str, str]:
    return {fold(spelling): name for name, others in spellings.items() for spelling in others.split()}


OP_SPELLINGS = {
    "conv": "convolution",
    "conv_transpose": "deconv transposed_conv convolution_transpose",
    "depthwise_conv": "depthwise dwconv",
    "linear": "dense fc",
    "max_pool": "max_pooling",
    "avg_pool": "average_pool average_pooling avg_pooling",
    "global_avg_pool": "global_average_pool global_average_pooling gap",
    "global_max_pool": "global_max_pooling",
    "batch_norm": "batch_normalization bn",
    "group_norm": "group_normalization",
    "instance_norm": "instance_normalization",
    "layer_norm": "layer_normalization",
    "local_response_norm": "lrn",
    "silu": "swish",
    "normalize": "unit_normalization",
    "drop_path": "stochastic_depth",
    "upsample": "up_sampling interpolate",
    "pad": "zero_pad zero_padding",
    "crop": "center_crop",
    "concat": "concatenate cat",
    "subtract": "sub",
    "multiply": "mul",
    "attention": "multihead_attention",
}
_OP_ALIASES = _table(OP_SPELLINGS)

# An op's own argument names come first, so `alpha` is a slope only on leaky_relu.
ARGUMENT_SPELLINGS = {
    "out": "out_channels out_features filters units hidden_size",
    "in_channels": "in_features num_features num_channels embed_dim normalized_shape input_size",
    "kernel": "kernel_size pool_size",
    "stride": "strides",
    "dilation": "dilation_rate",
    "groups": "num_groups",
    "multiplier": "depth_multiplier",
    "bias": "use_bias",
    "act": "activation",
    "size": "output_size",
    "scale": "scale_factor upscale_factor downscale_factor",
    "mode": "interpolation",
    "shape": "target_shape",
    "order": "dims",
    "keepdims": "keepdim",
    "affine": "elementwise_affine",
    "eps": "epsilon",
    "p": "rate",
    "slope": "negative_slope alpha",
    "slopes": "num_parameters",
    "heads": "num_heads",
    "layers": "num_layers",
    "sequence": "return_sequences",
}
ARGUMENT_ALIASES = _table(ARGUMENT_SPELLINGS)

WORD_SPELLINGS = {
    "zeros": "zero constant",
    "replicate": "edge",
    "channels": "channel",
    "tokens": "token",
    "space": "spatial",
}
WORD_ALIASES = _table(WORD_SPELLINGS)

_RANK = re.compile(r"([123])d(transpose)?$")


@lru_cache(maxsize=256)
def op_spelling(word: str) -> tuple[str, int | None]:
    """The folded name that a word stands for, and the number of spatial axes that it states, as Conv2d does."""
    name, rank = fold(word).removeprefix("torch.").removeprefix("nn."), None
    if stated := _RANK.search(name):
        name, rank = name[: stated.start()] + (stated[2] or ""), int(stated[1])
    return fold(_OP_ALIASES.get(name, name)), rank
