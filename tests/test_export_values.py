"""An export or a build of an imported model computes its framework's values, or is refused."""

import pytest
import torch
from test_export import Calling, instantiate
from torch import nn
from torch.nn import functional as F

import cnncalc


def exported(model, input=None):
    return instantiate(cnncalc.export(model, input=input, format="python").text).eval()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        lambda x: F.relu6(x + 3) / 6,
        lambda x: F.relu6(x + 2) / 6,
        lambda x: F.relu6(x - 3) / 6,
        lambda x: torch.rsub(x, x.tanh()),
        lambda x: torch.add(x, x.tanh(), alpha=1),
        lambda x: torch.addcmul(x, x, x.tanh()),
        lambda x: 1 / x.exp(),
        lambda x: F.selu(x),
        lambda x: F.normalize(x, dim=2),
    ],
)
def test_pytorch_settings_that_are_kept(function):
    x = 3 * torch.randn(2, 4, 6, 6)
    torch.testing.assert_close(exported(Calling(lambda x, _: function(x)), "4x6x6")(x), function(x))


@pytest.mark.parametrize(
    ("function", "setting"),
    [
        (lambda x: torch.add(x, x.tanh(), alpha=2), "alpha=2"),
        (lambda x: x.tanh().sub_(x, alpha=0.5), "alpha=0.5"),
        (lambda x: F.relu6(torch.add(x, 3, alpha=2)) / 6, "alpha=2"),
        (lambda x: torch.rsub(x, x.tanh(), alpha=2), "alpha=2"),
        (lambda x: torch.addcmul(x, x, x, value=2), "value=2"),
        (lambda x: torch.div(x, x.exp(), rounding_mode="floor"), "rounding_mode='floor'"),
        (lambda x: torch.pow(exponent=x, input=x.exp()), "operands that are given by name"),
        (lambda x: 2 / x, "a numerator"),
        (lambda x: F.avg_pool2d(x, 2, divisor_override=1), "divisor_override"),
        (lambda x: F.normalize(x, eps=0.5), "an eps of 0.5"),
        (lambda x: F.dropout(x), "training=True"),
        (lambda x: x.sum(1, dtype=torch.float64), "a dtype"),
    ],
)
def test_pytorch_settings_that_are_refused(function, setting):
    for format in "python", "yaml":
        with pytest.raises(cnncalc.Error, match=f"cannot express .* with {setting}"):
            cnncalc.export(Calling(lambda x, _: function(x)), input="4x6x6", format=format)


@pytest.mark.parametrize("kind", [nn.Dropout2d, nn.AlphaDropout, nn.FeatureAlphaDropout])
def test_other_dropouts_stay_what_they_are(kind):
    original, x = nn.Sequential(nn.Tanh(), kind(0.3)), torch.randn(2, 4, 6, 6)
    outputs = []
    for module in original, exported(original, "4x6x6").train():
        torch.manual_seed(0)
        outputs.append(module(x))
    torch.testing.assert_close(*outputs)
    with pytest.raises(cnncalc.Error, match=f"cannot express dropout as {kind.__name__}"):
        cnncalc.export(original, input="4x6x6", format="yaml")
