"""The GPU code paths, compared with the CPU. To run them without Spark: `pytest --noconftest tests/test_cuda.py`."""

import numpy as np
import pytest
import torch
from scipy import sparse

import hvacf
from hvacf.config import load_settings
from hvacf.models.factory import MODEL_CLASSES
from hvacf.retrieval.top_k.search import should_use_gpu
from hvacf.sources.synthetic.garments import draw_garment
from hvacf.training.trainer import Trainer
from hvacf.vision.decode import crop_center
from hvacf.vision.encoder import ImageEncoder
from hvacf.vision.weights import find_weights
from tests.datasets import TRAINABLE_MODELS, compute_scores, create_clustered_dataset, fit_model

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("model_name", TRAINABLE_MODELS)
def test_gpu_training_matches_cpu_and_is_deterministic(model_name):
    dataset = create_clustered_dataset()
    cpu_result = fit_model(dataset, model_name, "train.epochs=3", "train.device=cpu")
    gpu_result = fit_model(dataset, model_name, "train.epochs=3", "train.device=cuda")
    repeated_result = fit_model(dataset, model_name, "train.epochs=3", "train.device=cuda")
    cpu_scores = compute_scores(cpu_result, dataset)
    gpu_scores = compute_scores(gpu_result, dataset)
    assert gpu_result.losses == pytest.approx(cpu_result.losses, rel=5e-3)
    assert np.corrcoef(gpu_scores.ravel(), cpu_scores.ravel())[0, 1] > 0.99
    assert np.array_equal(compute_scores(repeated_result, dataset), gpu_scores)


@pytest.mark.parametrize("model_name", TRAINABLE_MODELS)
def test_training_step_does_not_synchronize(model_name):
    settings = load_settings(overrides=[f"model.name={model_name}"])
    trainer = Trainer(MODEL_CLASSES[model_name], create_clustered_dataset(), settings)
    batches = list(trainer.sample_batches(0))
    # The first pass captures the CUDA graphs, which does synchronize.
    first_loss = sum(trainer.run_step(batch) for batch in batches)
    torch.cuda.set_sync_debug_mode("error")
    try:
        second_loss = sum(trainer.run_step(batch) for batch in batches)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert second_loss < first_loss


def test_gpu_top_k_matches_cpu():
    rng = np.random.default_rng(0)
    queries = rng.standard_normal((500, 50), np.float32)
    keys = rng.standard_normal((20_000, 50), np.float32)
    seen_items = sparse.random_array((500, 20_000), density=0.01, rng=rng)
    cpu_indices, cpu_scores = hvacf.top_k(queries, keys, 100, seen_items, device="cpu")
    gpu_indices, gpu_scores = hvacf.top_k(queries, keys, 100, seen_items, device="cuda")
    assert gpu_scores == pytest.approx(cpu_scores, rel=1e-5)
    assert np.mean(gpu_indices == cpu_indices) > 0.999  # the rest are ties in float32


def test_top_k_defaults_to_gpu_only_for_large_catalogue():
    assert not should_use_gpu(np.empty((1000, 642), np.float32))
    assert should_use_gpu(np.empty((100_000, 642), np.float32))


def test_gpu_image_features_match_cpu():
    rng = np.random.default_rng(0)
    weights_path = str(find_weights(None))
    images = [crop_center(draw_garment(kind, "red", "striped", rng)) for kind in ("skirt", "jeans", "jacket")]
    cpu_features = torch.from_numpy(ImageEncoder(weights_path, "cpu").encode_images(images))
    gpu_features = torch.from_numpy(ImageEncoder(weights_path, "cuda").encode_images(images))
    assert torch.cosine_similarity(cpu_features, gpu_features).min() > 0.995
