import os
from pathlib import Path

import pytest
import torch

import d2_orient
from d2_orient.data.generated import write_dataset
from d2_orient.workflows.train import train

SLOWEST = ("test_tutorial", "test_overfitting", "test_standalone", "test_export", "test_commands")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.stem not in SLOWEST)  # so that no process ends late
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


@pytest.fixture(scope="session")
def generated(tmp_path_factory):
    """A small generated data set in DOTA's layout, registered as gen_train and gen_val."""
    root = tmp_path_factory.mktemp("data") / "gen"
    write_dataset(root, {"train": 12, "val": 4}, size=256)
    d2_orient.register_dataset("gen", root)
    return root


@pytest.fixture(scope="session")
def trained(generated, tmp_path_factory):
    """The folder of a short surround_nano run on the generated data."""
    output = tmp_path_factory.mktemp("trained")
    opts = ["ORIENT.BACKBONE.PRETRAINED", False, "SEED", 0, "SOLVER.MAX_ITER", 250]
    opts += ["ORIENT.AUGMENT.CROP", 128, "SOLVER.IMS_PER_BATCH", 6, "SOLVER.BASE_LR", 0.005]
    opts += ["ORIENT.WINDOW.SIZE", 512, "ORIENT.WINDOW.OVERLAP", 128]
    train("surround_nano", [*opts, "OUTPUT_DIR", output], data=generated)
    return output
