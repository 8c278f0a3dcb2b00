import pytest

from hvacf.warehouse.warehouse import Warehouse


@pytest.fixture
def warehouse(tmp_path):
    """An empty warehouse, on a path with characters that a URI would encode."""
    return Warehouse.from_uri(str(tmp_path / "ware house é"), lease_wait_seconds=0)
