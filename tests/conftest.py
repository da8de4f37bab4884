import os
from pathlib import Path

import pytest
import torch


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("D2_ORIENT_TEST_DATA")
    if not folder:
        pytest.skip("D2_ORIENT_TEST_DATA does not name the folder of real samples")
    return Path(folder).resolve()
