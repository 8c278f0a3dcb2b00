import logging
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

from benchmarks.photos import compute_timm_features, normalize_vectors
from hvacf import HvacfError
from hvacf.pipeline.context import RunContext
from hvacf.pipeline.features import run_features
from hvacf.pipeline.image_cache import DECODER_FILE_NAME
from hvacf.sources.paths import InputPaths
from hvacf.sources.synthetic.garments import draw_garment
from hvacf.vision.weights import find_weights
from hvacf.warehouse.image_features import read_image_features
from hvacf.warehouse.tables import ITEMS
from tests.support import create_context, write_file

pytestmark = pytest.mark.usefixtures("spark")


def write_image(path, kind):
    path.parent.mkdir(parents=True, exist_ok=True)
    draw_garment(kind, "red", "striped", np.random.default_rng(0)).resize((300, 400)).save(path)
    return path


def read_features(warehouse, run_date, *item_ids):
    images = read_image_features(create_context(warehouse).warehouse, date.fromisoformat(run_date), pa.array(item_ids))
    return images.features[images.row_indices]


def test_features_match_timm_and_only_changed_images_are_encoded(tmp_path):
    image_directory = tmp_path / "images"
    warehouse = tmp_path / "w"
    skirt_file = write_image(image_directory / "007.jpg", "skirt")
    jeans_file = write_image(image_directory / "nested" / "twice" / "b.png", "jeans")
    write_file(image_directory / "c.jpg", "plain text")

    def encode_images(run_date, *overrides):
        return run_features(create_context(warehouse, run_date, *overrides), InputPaths(images=str(image_directory)))

    result = encode_images("2024-03-10")
    assert result.image_count == 2
    assert result.encoded_count == 3
    assert result.skipped_counts == {"not an image": 1}
    original = read_features(warehouse, "2024-03-10", "007", "b")
    expected = compute_timm_features([skirt_file, jeans_file])
    cosines = (normalize_vectors(original) * normalize_vectors(expected)).sum(1)
    assert cosines.min() > 0.995
    assert encode_images("2024-03-11").encoded_count == 0

    write_image(skirt_file, "jacket")
    assert encode_images("2024-03-12").encoded_count == 1
    assert np.array_equal(read_features(warehouse, "2024-03-01", "007", "b"), original)
    assert np.array_equal(read_features(warehouse, "2024-03-11", "007", "b"), original)
    updated = read_features(warehouse, "2024-03-12", "007", "b")
    assert not np.array_equal(updated[0], original[0])
    assert np.array_equal(updated[1], original[1])

    other_weights = tmp_path / "other.safetensors"
    save_file(load_file(find_weights(None)), other_weights, {"tuned": "yes"})
    assert encode_images("2024-03-13", f"features.weights={other_weights}").encoded_count == 3


def test_interrupted_encoding_logs_progress_and_resumes(tmp_path, monkeypatch, caplog):
    for item_id in "abc":
        write_image(tmp_path / "images" / f"{item_id}.jpg", "shorts")
    paths = InputPaths(images=str(tmp_path / "images"))
    caplog.set_level(logging.INFO, "hvacf.pipeline.features")

    def interrupt_after_first_step(self, steps, description):
        yield steps[0]
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(RunContext, "track_progress", interrupt_after_first_step)
        with pytest.raises(KeyboardInterrupt):
            run_features(create_context(tmp_path / "w", "2024-03-01", "features.commit_every=2"), paths)
    assert caplog.messages == ["encoding 3 new or changed images", "encoded 2 of 3 images"]

    result = run_features(create_context(tmp_path / "w", "2024-03-01"), paths)
    assert result.image_count == 3
    assert result.encoded_count == 1


def test_precomputed_features_are_validated_and_stored_once(tmp_path):
    features_file = tmp_path / "features.parquet"

    def load_features(item_ids, vectors):
        pd.DataFrame({"item_id": item_ids, "features": vectors}).to_parquet(features_file)
        return run_features(create_context(tmp_path / "w", "2024-03-01"), InputPaths(image_features=str(features_file)))

    assert load_features([1, 2, 3], [[1.0, 2.0], [3.0, 4.0], None]).encoded_count == 2
    assert load_features([1, 2], [[1.0, 2.0], [5.0, 6.0]]).encoded_count == 1
    for item_ids, vectors, expected_message in [
        ([1, 2], [[1.0, 2.0], [3.0]], "item 2 are not 2 finite numbers"),
        ([1, 2], [[1.0, 2.0], [3.0, np.inf]], "item 2 are not 2 finite numbers"),
        ([1, 1], [[1.0, 2.0], [3.0, 4.0]], "more than one row for item 1"),
    ]:
        with pytest.raises(HvacfError, match=expected_message):
            load_features(item_ids, vectors)
    assert read_features(tmp_path / "w", "2024-03-01", "1", "2").tolist() == [[1, 2], [5, 6]]


def test_too_many_invalid_images_stop_every_run_and_keep_stored_features(tmp_path):
    image_files = [write_image(tmp_path / "images" / f"{item_id}.jpg", "shorts") for item_id in "ab"]
    paths = InputPaths(images=str(tmp_path / "images"))
    context = create_context(tmp_path / "w", "2024-03-01")
    run_features(context, paths)
    for file in image_files:
        write_file(file, "<html>Forbidden</html>")
    expected_message = r"2 of 2 photos cannot be decoded .*input\.max_invalid_photo_share.*a\.jpg: not an image"

    with pytest.raises(HvacfError, match=expected_message):
        run_features(context, paths)
    assert run_features(context, InputPaths()).image_count == 2

    result = run_features(create_context(tmp_path / "w", "2024-03-01", "input.max_invalid_photo_share=1"), paths)
    assert result.skipped_counts == {"not an image": 2}
    with pytest.raises(HvacfError, match=expected_message):
        run_features(context, paths)


def test_greyscale_and_skipped_images_of_first_decoder_are_encoded_once_more(tmp_path):
    write_image(tmp_path / "images" / "colour.png", "shorts")
    Image.fromarray(np.full((40, 30), 20_000, np.uint16)).save(tmp_path / "images" / "grey.png")
    write_file(tmp_path / "images" / "skipped.png", "")
    paths = InputPaths(images=str(tmp_path / "images"))
    context = create_context(tmp_path / "w", "2024-03-01")
    run_features(context, paths)

    (tmp_path / "w" / DECODER_FILE_NAME).unlink()
    assert run_features(context, paths).encoded_count == 2
    assert run_features(context, paths).encoded_count == 0


def test_image_archive_that_covers_catalogue_loads_without_reading_events(tmp_path, monkeypatch):
    context = create_context(tmp_path / "w", "2024-03-01")
    context.warehouse.append_rows(ITEMS, [{"valid_from": context.run_date, "item_id": "0", "listed": True}])
    features_file = tmp_path / "features.parquet"
    pd.DataFrame({"item_id": range(10), "features": [[1.0, 2.0]] * 10}).to_parquet(features_file)
    monkeypatch.delattr("hvacf.pipeline.features.EVENTS")
    assert run_features(context, InputPaths(image_features=str(features_file))).image_count == 10
