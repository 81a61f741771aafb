import pytest
import torch
from pytorch_cases import CONV, Lambda, conv

import cnncalc

SECOND = 16 * 144  # MACs of conv(4, 4) after conv()


def without_gradients(self, x):
    with torch.no_grad():
        x = self.a(x)
    return self.b(x)


@pytest.mark.parametrize(
    ("forward", "backward_macs"),
    [
        (lambda s, x: s.b(s.a(x)), CONV + 2 * SECOND),
        (lambda s, x: s.b(s.a(x).detach()), SECOND),
        (lambda s, x: s.b((s.a(x) > 0).float()), SECOND),
        (lambda s, x: s.b(s.a(x)).argmax(1), 0),
        (without_gradients, SECOND),
    ],
)
def test_no_gradient_passes_a_cut(forward, backward_macs):
    result = cnncalc.verify(Lambda(forward, a=conv(), b=conv(4, 4)), input="3x8x8")
    assert result.passed and result.report.totals.backward_macs == backward_macs
