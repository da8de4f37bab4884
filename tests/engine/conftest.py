import pytest
from helpers import QUICK

import d2_orient


@pytest.fixture
def config(generated, tmp_path):
    def make(*opts, name="surround_nano", folder="run"):
        data = ["DATASETS.TRAIN", "gen_train", "DATASETS.TEST", "gen_val"]
        run = ["DATALOADER.NUM_WORKERS", 0, "SOLVER.MAX_ITER", 6, "OUTPUT_DIR", tmp_path / folder]
        return d2_orient.load_config(name, opts=[*QUICK, *data, *run, *opts])

    return make
