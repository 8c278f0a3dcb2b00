import pytest
import torch
from torch.testing import assert_close

from hvacf.models.layers.attention import pool_leave_one_out


@pytest.mark.parametrize("logit_scale", [0, 1, 20, 1000])
def test_leave_one_out_pooling_matches_dense_softmax(logit_scale):
    torch.manual_seed(0)
    segment_indices = torch.tensor([0, 0, 0, 0, 0, 1, 2, 2, 3, 3, 3])
    logits = (torch.randn(11) * logit_scale).requires_grad_()
    values = torch.randn(11, 4, requires_grad=True)
    is_source = (segment_indices[:, None] == segment_indices) & ~torch.eye(11, dtype=torch.bool)
    dense_weights = logits.double().where(is_source, -1e300).softmax(1) * is_source
    expected = (dense_weights @ values.double()).float()

    actual = pool_leave_one_out(logits, values, segment_indices, segment_count=4)

    assert_close(actual, expected)
    output_gradient = torch.randn(11, 4)
    logit_gradient, value_gradient = torch.autograd.grad(actual, (logits, values), output_gradient)
    expected_logit_gradient, expected_value_gradient = torch.autograd.grad(expected, (logits, values), output_gradient)
    assert_close(logit_gradient, expected_logit_gradient)
    assert_close(value_gradient, expected_value_gradient)
