"""The padding that CUDA graphs depend on, checked on the CPU."""

import pytest
from torch.testing import assert_close

from hvacf.config import load_settings
from hvacf.models.factory import MODEL_CLASSES
from hvacf.training.cuda_graphs import pad_batch
from hvacf.training.gradient_sync import pop_gradient
from hvacf.training.trainer import Trainer
from tests.datasets import TRAINABLE_MODELS


def run_backward(trainer, batch):
    """Return the loss of `batch`, the dense gradients, and the rows of each parameter that have a gradient."""
    loss = trainer.model.compute_loss(batch)
    loss.backward()
    parameters = trainer.optimizer.parameters
    gradients = [parameter.grad.to_dense() for parameter in parameters if parameter.grad is not None]
    row_indices = [pop_gradient(parameter).row_indices.unique() for parameter in parameters]
    return loss, gradients, row_indices


@pytest.mark.parametrize("model_name", [name for name in TRAINABLE_MODELS if MODEL_CLASSES[name].supports_cuda_graphs])
def test_padding_preserves_loss_gradients_and_updated_rows(model_name, clustered_dataset):
    settings = load_settings(overrides=[f"model.name={model_name}", "train.device=cpu"])
    trainer = Trainer(MODEL_CLASSES[model_name], clustered_dataset, settings)
    batch = next(iter(trainer.sample_batches(0)))
    expected_loss, expected_gradients, expected_row_indices = run_backward(trainer, batch)
    loss, gradients, row_indices = run_backward(trainer, pad_batch(batch, len(batch.item_indices) + 21))
    assert expected_gradients
    assert_close(loss, expected_loss)
    assert_close(gradients, expected_gradients)
    assert_close(row_indices, expected_row_indices)
