import torch
from torch.testing import assert_close

from hvacf.training.gradient_sync import RowGradient, pop_gradient
from hvacf.training.optimizer import RowAdamW, apply_adamw_numba, apply_adamw_torch
from tests.reference import geoopt


def test_batch_rows_match_adamw_and_other_rows_are_unchanged():
    torch.manual_seed(0)
    initial_weights = torch.randn(6, 3)
    row_indices = torch.tensor([4, 1, 4, 2])
    other_row_indices = [0, 3, 5]
    embedding = torch.nn.Embedding.from_pretrained(initial_weights.clone(), freeze=False, sparse=True)
    reference_embedding = torch.nn.Embedding.from_pretrained(initial_weights.clone(), freeze=False)
    optimizer = RowAdamW(embedding.parameters(), learning_rate=0.1, weight_decay=0.2)
    reference_optimizer = torch.optim.AdamW(reference_embedding.parameters(), lr=0.1, weight_decay=0.2)
    for _ in range(5):
        embedding(row_indices).pow(3).sum().backward()
        optimizer.begin_step()
        optimizer.apply_gradients([pop_gradient(embedding.weight)])
        reference_embedding(row_indices).pow(3).sum().backward()
        reference_optimizer.step()
        reference_optimizer.zero_grad()
    assert_close(embedding.weight[row_indices], reference_embedding.weight[row_indices])
    assert torch.equal(embedding.weight[other_row_indices], initial_weights[other_row_indices])


def test_numba_update_matches_torch_update():
    torch.manual_seed(0)
    table = torch.randn(50, 9)
    moments = torch.rand(2, 50, 9)
    expected_table = table.clone()
    expected_moments = moments.clone()
    gradient = RowGradient(torch.randint(50, (40,)), torch.randn(40, 9))
    options = {"step_size": torch.tensor(0.1), "decay_factor": 0.99, "epsilon": torch.tensor(1e-8)}
    apply_adamw_numba(table, moments, gradient, **options)
    apply_adamw_torch(expected_table, expected_moments, gradient, **options)
    assert_close(table, expected_table)
    assert_close(moments, expected_moments)


def test_manifold_parameters_match_geoopt_riemannian_adam():
    torch.manual_seed(0)
    initial_points = torch.randn(4, 3) * 0.3
    coefficients = torch.randn(4, 3)
    points = torch.nn.Parameter(initial_points.clone())
    reference_points = geoopt.ManifoldParameter(initial_points.clone(), geoopt.PoincareBall())
    optimizer = RowAdamW([points], learning_rate=0.1, weight_decay=0.2, manifold_parameters=[points])
    reference_optimizer = geoopt.optim.RiemannianAdam([reference_points], lr=0.1, weight_decay=0.2)
    for _ in range(10):
        for parameter in (points, reference_points):
            (parameter * coefficients + parameter.pow(3)).sum().backward()
        optimizer.begin_step()
        optimizer.apply_gradients([pop_gradient(points)])
        reference_optimizer.step()
        reference_optimizer.zero_grad()
    assert_close(points.data, reference_points.data, atol=1e-4, rtol=1e-4)
