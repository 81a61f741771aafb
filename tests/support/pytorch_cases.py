"""Small modules that counters tend to get wrong, each with its input and its MACs worked out by hand."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils.checkpoint import checkpoint


class Lambda(nn.Module):
    """`function(self, x)`, with the given submodules and parameters."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def weight(*shape):
    return nn.Parameter(torch.randn(shape))


@dataclass
class Output:
    logits: torch.Tensor
    extras: dict
    nothing: None = None


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 2

    @staticmethod
    def backward(context, gradient):
        return gradient * 2


def tied():
    module = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8))
    module[2].weight = module[0].weight
    return module


def frozen():
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 3))
    module[0].requires_grad_(False)
    return module


def written_in_pieces(self, x):
    out = torch.zeros(x.shape[0], 8, 6, 6)
    out[:, :4] = self.a(x)
    out[:, 4:] += self.b(x)
    return self.c(out)


def packed(self, x):
    steps, _ = self.rnn(pack_padded_sequence(x, torch.full((len(x),), 3), batch_first=True))
    return pad_packed_sequence(steps, batch_first=True)[0]


def stepping(self, x):
    state = None
    for step in x.unbind(1):
        state = self.cell(step, state)
    return state[0]


def attending_twice(self, x):
    """Once step by step, as asking for the weights makes it, and once as a whole."""
    y = self.a(x, x, x)[0]
    return self.a(y, y, y, need_weights=False)[0]


def shuffled(self, x):
    both = torch.cat([self.a(x), self.b(x)], 1)
    n, _, h, w = both.shape
    return self.c(both.view(n, 2, 4, h, w).transpose(1, 2).contiguous().view(n, -1, h, w)[:, ::2])


def conv(inputs=3, outputs=4, kernel=3, **options):
    return nn.Conv2d(inputs, outputs, kernel, **options)


CONV = 6 * 6 * 4 * 27  # of conv() on 3x8x8
ATTENTION = 4 * 5 * 8 * 8 + 2 * 5 * 5 * 8  # four projections and two matmuls, on 5 tokens of 8

# name: the module's factory, its input, its MACs
CASES = {
    "functional conv": (
        lambda: Lambda(lambda s, x: F.conv2d(x, s.w, stride=2), w=weight(4, 3, 3, 3)),
        "3x9x9",
        16 * 108,
    ),
    "keyword conv": (lambda: Lambda(lambda s, x: F.conv2d(input=x, weight=s.w), w=weight(4, 3, 3, 3)), "3x8x8", CONV),
    "same padding": (lambda: conv(kernel=4, padding="same"), "3x8x8", 64 * 4 * 48),
    "reflect padding": (lambda: conv(padding=1, padding_mode="reflect"), "3x8x8", 64 * 108),
    "transposed": (lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2), "4x5x5", 25 * 4 * 3 * 9),
    "conv1d": (lambda: nn.Sequential(nn.Conv1d(2, 4, 5), nn.MaxPool1d(2), nn.PReLU(4)), "2x20", 16 * 40),
    "conv3d": (lambda: nn.Sequential(nn.Conv3d(1, 2, 3), nn.AvgPool3d(2)), "1x6x6x6", 64 * 54),
    "unbatched conv": (lambda: Lambda(lambda s, x: s.c(x[0]), c=conv()), "3x8x8", CONV),
    "linear on a map": (lambda: nn.Linear(8, 5), "3x8x8", 24 * 40),
    "view": (
        lambda: Lambda(lambda s, x: s.f(s.c(x).view(len(x), -1)), c=conv(), f=nn.Linear(144, 2)),
        "3x8x8",
        CONV + 288,
    ),
    "matmul": (lambda: Lambda(lambda s, x: x @ s.w, w=weight(8, 5)), "8", 40),
    "broadcast matmul": (lambda: Lambda(lambda s, x: s.w @ x, w=weight(2, 1, 1, 5, 8)), "3x8x8", 2 * 3 * 5 * 64),
    "vector matmul": (lambda: Lambda(lambda s, x: x @ s.w, w=weight(8)), "5x8", 40),
    "addmm": (lambda: Lambda(lambda s, x: torch.addmm(s.b, x, s.w), w=weight(8, 5), b=weight(5)), "8", 40),
    "baddbmm": (lambda: Lambda(lambda s, x: torch.baddbmm(s.b, x * s.b[0], x.mT), b=weight(1)), "5x8", 200),
    "operands by name": (
        lambda: Lambda(lambda s, x: torch.addmm(s.b, mat2=s.w, mat1=x), w=weight(8, 5), b=weight(5)),
        "8",
        40,
    ),
    "new tensor": (lambda: Lambda(lambda s, x: s.c(x) * x.new_tensor([2.0]), c=conv()), "3x8x8", CONV),
    "attention both ways": (
        lambda: Lambda(attending_twice, a=nn.MultiheadAttention(8, 2, batch_first=True)),
        "5x8",
        2 * ATTENTION,
    ),
    "attention whole, then in steps": (
        lambda: Lambda(
            lambda s, x: s.a(s.a(x, x, x, need_weights=False)[0], x, x), a=nn.MultiheadAttention(8, 2, batch_first=True)
        ),
        "5x8",
        2 * ATTENTION,
    ),
    "einsum": (lambda: Lambda(lambda s, x: torch.einsum("bchw,oc->bohw", x, s.w), w=weight(5, 3)), "3x8x8", 64 * 15),
    "einsum of three": (
        lambda: Lambda(lambda s, x: torch.einsum("...i,ij,jk", [x, s.a, s.b]), a=weight(8, 4), b=weight(4, 3)),
        "8",
        32 + 12,
    ),
    "tensordot": (lambda: Lambda(lambda s, x: torch.tensordot(x, s.w, 2), w=weight(8, 8, 5)), "3x8x8", 3 * 320),
    "bilinear": (lambda: Lambda(lambda s, x: s.f(x, x), f=nn.Bilinear(4, 4, 3)), "4", 48 + 12),
    "fused attention": (
        lambda: Lambda(lambda s, x: F.scaled_dot_product_attention(x * s.w, x, x, is_causal=True), w=weight(1)),
        "2x5x8",
        2 * 2 * 200,
    ),
    "grouped attention": (
        lambda: Lambda(
            lambda s, x: F.scaled_dot_product_attention(x * s.w, x[:, :2], x[:, :2], enable_gqa=True), w=weight(1)
        ),
        "4x5x8",
        2 * 4 * 200,
    ),
    "attention": (
        lambda: Lambda(
            lambda s, x: s.a(x, x, x, need_weights=False)[0], a=nn.MultiheadAttention(8, 2, batch_first=True)
        ),
        "5x8",
        ATTENTION,
    ),
    "attention with weights": (
        lambda: Lambda(lambda s, x: s.a(*[x.transpose(0, 1)] * 3), a=nn.MultiheadAttention(8, 2)),
        "5x8",
        ATTENTION,
    ),
    "cross attention": (
        lambda: Lambda(lambda s, x: s.a(x[:, :2], x, x)[0], a=nn.MultiheadAttention(8, 2, batch_first=True)),
        "5x8",
        2 * 2 * 64 + 2 * 5 * 64 + 2 * 2 * 5 * 8,
    ),
    "encoder": (
        lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2),
        "5x8",
        2 * (ATTENTION + 2 * 5 * 128),
    ),
    "lstm": (lambda: nn.LSTM(8, 6, 2, batch_first=True, bidirectional=True), "5x8", 5 * 2 * 24 * (8 + 6 + 12 + 6)),
    "projected lstm": (lambda: nn.LSTM(8, 6, proj_size=3, batch_first=True), "5x8", 5 * (24 * (8 + 3) + 18)),
    "gru": (lambda: nn.GRU(8, 6, batch_first=True, bias=False), "5x8", 5 * 18 * 14),
    "packed rnn": (lambda: Lambda(packed, rnn=nn.RNN(8, 6)), "5x8", 3 * 6 * 14),
    "lstm cell": (lambda: Lambda(stepping, cell=nn.LSTMCell(8, 6)), "5x8", 5 * 24 * 14),
    "embedding": (lambda: nn.Sequential(nn.Embedding(10, 4), nn.Linear(4, 3)), "7", 7 * 12),
    "weight norm": (lambda: parametrizations.weight_norm(conv()), "3x8x8", CONV),
    "old weight norm": (lambda: nn.utils.weight_norm(conv()), "3x8x8", CONV),
    "spectral norm": (lambda: parametrizations.spectral_norm(conv()), "3x8x8", CONV + 108 + 4),
    "tied": (tied, "8", 128),
    "frozen": (frozen, "3x8x8", CONV + 16 * 144),
    "reused": (lambda: Lambda(lambda s, x: s.b(s.b(x)), b=nn.Sequential(nn.Linear(8, 8), nn.ReLU())), "8", 128),
    "called by forward": (lambda: Lambda(lambda s, x: s.c.forward(x), c=conv()), "3x8x8", CONV),
    "unused": (lambda: Lambda(lambda s, x: s.c(x), c=conv(), spare=nn.BatchNorm2d(7)), "3x8x8", CONV),
    "dataclass": (lambda: Lambda(lambda s, x: Output(s.c(x), {"best": x.argmax(1)}), c=conv()), "3x8x8", CONV),
    "written in pieces": (
        lambda: Lambda(written_in_pieces, a=conv(), b=conv(), c=conv(8, 1, 1)),
        "3x8x8",
        2 * CONV + 288,
    ),
    "custom function": (lambda: Lambda(lambda s, x: Doubling.apply(s.c(x)), c=conv()), "3x8x8", CONV),
    "checkpoint": (lambda: Lambda(lambda s, x: checkpoint(s.c, x, use_reentrant=False), c=conv()), "3x8x8", CONV),
    "lazy": (lambda: nn.Sequential(nn.LazyConv2d(4, 3), nn.LazyBatchNorm2d()), "3x8x8", CONV),
    "norms": (
        lambda: nn.Sequential(
            conv(),
            nn.BatchNorm2d(4, track_running_stats=False),
            nn.InstanceNorm2d(4, affine=True, track_running_stats=True),
            nn.GroupNorm(2, 4),
            nn.LayerNorm(6, bias=False),
            nn.RMSNorm([6, 6]),
            nn.LocalResponseNorm(2),
            nn.LogSoftmax(1),
        ),
        "3x8x8",
        CONV,
    ),
    "resizing": (
        lambda: nn.Sequential(
            conv(),
            nn.PixelShuffle(2),
            nn.Upsample(scale_factor=1.5, mode="bilinear"),
            nn.LPPool2d(2, 2),
            nn.ZeroPad2d((1, -1, 0, 2)),
            nn.AdaptiveMaxPool2d((None, 3)),
            nn.Unfold(2),
        ),
        "3x8x8",
        CONV,
    ),
    "unpooling": (
        lambda: Lambda(lambda s, x: F.max_unpool2d(*s.p(s.c(x)), 2), c=conv(), p=nn.MaxPool2d(2, return_indices=True)),
        "3x8x8",
        CONV,
    ),
    "shuffle": (lambda: Lambda(shuffled, a=conv(kernel=1), b=conv(padding=1), c=conv(4, 1, 1)), "3x8x8", 64 * 124),
    "kernel from the input": (
        lambda: Lambda(lambda s, x: F.conv2d(s.c(x), s.c(x[:1, :, :4, :4])), c=conv()),
        "3x8x8",
        CONV + 4 * 108 + 25 * 16,
    ),
    "branch on data": (lambda: Lambda(lambda s, x: s.c(x) if x.abs().sum() > 0 else x, c=conv()), "3x8x8", CONV),
    "scripted": (
        lambda: torch.jit.script(nn.Sequential(conv(), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 2))),
        "3x8x8",
        CONV + 288,
    ),
}
