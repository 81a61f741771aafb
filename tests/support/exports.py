"""Running exported source, and a module to export."""

import ast

import torch
from torch import nn

import cnncalc


def class_name(source):
    return ast.parse(source).body[-1].name


def instantiate(source):
    namespace = {}
    exec(source, namespace)
    return namespace[class_name(source)]()


def exported(model, input=None):
    return instantiate(cnncalc.export(model, input=input, format="python").text).eval()


class Calling(nn.Module):
    def __init__(self, function, *shape):
        super().__init__()
        self.function, self.held = function, nn.Parameter(torch.randn(shape))

    def forward(self, x):
        return self.function(x, self.held)
