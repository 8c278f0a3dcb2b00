import numpy as np
import pyarrow as pa
import pytest

from hvacf.errors import HvacfError
from hvacf.storage import Location
from hvacf.warehouse.registry.artifact import Artifact

TABLES = {"u.weight": pa.table({"id": ["a"]}), "u.bias": pa.table({"id": ["b"]})}


@pytest.fixture
def artifact_directory(tmp_path):
    parent_directory = Location.from_uri(tmp_path)
    artifact = Artifact({"u.weight": np.arange(3.0)}, TABLES, {})
    return parent_directory / artifact.save(parent_directory, "model")


def test_dotted_names_survive_save_and_repeated_overwrite(artifact_directory):
    for _ in range(3):
        loaded = Artifact.load(artifact_directory)
        assert loaded.tables == TABLES
        assert loaded.arrays["u.weight"].tolist() == [0, 1, 2]
        loaded.overwrite_directory(artifact_directory)


@pytest.mark.parametrize("name", ["manifest.json", "weights.safetensors", "u.bias.parquet"])
@pytest.mark.parametrize("content", [b"", b'{"format_version": 1}'])
def test_damaged_file_is_named_in_error(artifact_directory, name, content):
    (artifact_directory / name).write_bytes(content)
    with pytest.raises(HvacfError, match=f"{name} is missing or damaged"):
        Artifact.load(artifact_directory)
