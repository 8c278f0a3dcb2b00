import pytest

from tests.datasets import create_clustered_dataset


@pytest.fixture(scope="module")
def clustered_dataset():
    return create_clustered_dataset()
