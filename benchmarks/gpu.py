"""Training, top-K and the image encoder on a GPU and on the same host's CPU. It does not need Spark."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch

import hvacf
from benchmarks.amazon_women import generate_amazon_women
from benchmarks.public_datasets import read_dataset
from benchmarks.timing import measure_median_seconds
from benchmarks.training import measure_literal_throughput
from hvacf.config import load_settings
from hvacf.data.dataset import Dataset, Triplets
from hvacf.models.factory import MODEL_CLASSES
from hvacf.training.model_selection import ModelSelector
from hvacf.training.trainer import Trainer
from hvacf.vision.decode import crop_center, decode_image
from hvacf.vision.encoder import ImageEncoder
from hvacf.vision.weights import find_weights

DEVICES = ("cpu", "cuda")
IMAGE_COUNT = 128


def measure_throughput(function: Callable[[], object], element_count: int) -> float:
    """Return `element_count` per second for the second call of `function`. The first compiles and captures graphs."""
    return element_count / measure_median_seconds(function, repeat_count=1, warmup_count=1)


def describe_epoch_throughput(dataset: Dataset, *overrides: str) -> str:
    """Return the interactions per second of an epoch on `dataset` with `overrides`, for each device."""
    descriptions = []
    for device in DEVICES:
        settings = load_settings(overrides=[*overrides, f"train.device={device}"])
        trainer = Trainer(MODEL_CLASSES[settings.model.name], dataset, settings)
        throughput = measure_throughput(trainer.run_epoch, len(dataset.users.interactions.item_indices))
        descriptions.append(f"{device} {throughput:,.0f}")
    return f"{' '.join(overrides)}: {', '.join(descriptions)} interactions/s"


def compare_training(amazon_women: Dataset, amazon_clothing: Dataset) -> None:
    """Print the training throughput on `amazon_women` and `amazon_clothing`, and the recall on the second."""
    print(f"literal transcription: cuda {measure_literal_throughput(amazon_women, 'cuda'):,.0f} interactions/s")
    for batch_size in (512, 8192):
        description = describe_epoch_throughput(amazon_women, "model.name=hvacf", f"model.batch_size={batch_size}")
        print(f"Amazon Women's size, {description}")
    for model_name in ("hvacf-plus", "lightfm"):
        print("amazon-clothing,", describe_epoch_throughput(amazon_clothing, f"model.name={model_name}"))
    age_days = amazon_clothing.users.interactions.age_days
    triplets = Triplets(amazon_clothing, np.zeros(len(age_days), int), age_days < np.quantile(age_days, 0.1))
    for device in DEVICES:
        validation = ModelSelector(load_settings(overrides=[f"train.device={device}"])).fit_model(triplets).validation
        assert validation
        print(f"hvacf-plus on {device}: validation Recall@20 {validation.model.recall:.4f}")


def compare_top_k(dataset: Dataset) -> None:
    """Print the throughput of top-100 over random vectors for the users and items of `dataset`."""
    rng = np.random.default_rng(0)
    seen_items = dataset.users.interactions.to_csr(len(dataset.items))
    queries = rng.standard_normal((len(dataset.users), 50), np.float32)
    keys = rng.standard_normal((len(dataset.items), 50), np.float32)
    for device in DEVICES:
        run_top_k = partial(hvacf.top_k, queries, keys, 100, seen_items, threads=1, device=device)
        print(f"top-100 on {device}: {measure_throughput(run_top_k, len(queries)):,.0f} users/s")


def compare_encoding(image_directory: Path) -> None:
    """Print the throughput of decoding and encoding images in `image_directory`, and the agreement with timm."""
    files = sorted(image_directory.iterdir())[:IMAGE_COUNT]
    weights_file = str(find_weights(None))

    def decode_files() -> list[np.ndarray]:
        return [crop_center(decode_image(file.read_bytes())) for file in files]

    print(f"decoding: {measure_throughput(decode_files, len(files)):,.0f} images/s")
    crops = decode_files()
    network = timm.create_model("inception_v3.tv_in1k", pretrained=True, num_classes=0).eval()
    with torch.inference_mode():
        expected_features = network(torch.from_numpy(np.stack(crops)).permute(0, 3, 1, 2) / 127.5 - 1)
    for device in DEVICES:
        encode_crops = partial(ImageEncoder(weights_file, device).encode_images, crops)
        min_cosine = torch.cosine_similarity(torch.from_numpy(encode_crops()), expected_features).min()
        throughput = measure_throughput(encode_crops, len(files))
        print(f"encoding on {device}: {throughput:,.0f} images/s, minimum cosine to timm {min_cosine:.5f}")


def run_benchmark(data_directory: Path) -> None:
    """Print the three comparisons, with the real data in `data_directory`."""
    if not torch.cuda.is_available():
        print("gpu: skipped, as torch finds no CUDA device")
        return
    print(torch.cuda.get_device_name(), "and one thread")
    torch.set_num_threads(1)
    amazon_women = generate_amazon_women(with_images=True)
    compare_encoding(data_directory / "clothing-photos" / "images")
    compare_top_k(amazon_women)
    compare_training(amazon_women, read_dataset(data_directory, "amazon-clothing"))
