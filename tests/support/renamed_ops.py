"""Models with the ops that release 0.1.0 recorded differently. That release wrote data/baseline-renamed-ops.json."""

import os

import torch
from torch import nn
from torch.nn import functional as F


class Renamed(nn.Module):
    def __init__(self, axis=2):
        super().__init__()
        self.conv, self.norm, self.rms, self.axis = nn.Conv2d(4, 4, 1), nn.LayerNorm(8, bias=False), nn.RMSNorm(8), axis

    def forward(self, x):
        x = self.rms(self.norm(self.conv(x))).clip(0, 1).negative().absolute()
        x = torch.max(x, x.amin(self.axis, keepdim=True)) + x.amax((2, 3), keepdim=True) + x.mean(2, keepdim=True)
        x = torch.where((x > 0) & (x < 1), x, x.sum(1, keepdim=True))
        return F.pad(x, (1, -1), value=2).transpose(2, 3)


def keras_model(activation="exponential"):
    os.environ["KERAS_BACKEND"] = "torch"
    import keras
    from keras import layers, ops

    source = keras.Input((8, 8, 4))
    x = layers.Conv2D(4, 1, activation=activation)(source)
    x = layers.Conv2D(4, 1, activation="log_softmax")(layers.PReLU()(layers.RMSNormalization()(x)))
    x = ops.power(ops.clip(-x, 0.5, 1), layers.Activation("hard_tanh")(x)) * ops.cast(ops.greater(x, x * 2), "float32")
    x = x + ops.mean(x, (1, 2), keepdims=True) + ops.min(x, -1, keepdims=True) + ops.sum(x, 1, keepdims=True)
    x = ops.pad(x + ops.max(x, 2, keepdims=True), ((0, 0), (0, 0), (0, 0), (1, 0)))
    return keras.Model(source, layers.SpatialDropout2D(0.1)(x), name="renamed")
