import pytest
import torch
from detectron2.config import get_cfg
from helpers import write_text

import d2_orient
from d2_orient import ConfigError, WeightsError, checkpoint, load_config
from d2_orient.config import shipped_configs


@pytest.mark.parametrize("name", shipped_configs())
def test_detectron2s_own_loader_reads_each_config_alike(name):
    cfg = get_cfg()
    d2_orient.add_config(cfg)
    cfg.merge_from_file(str(shipped_configs()[name]))
    ours = load_config(f"{name}.yaml")
    cfg.DATALOADER.NUM_WORKERS = ours.DATALOADER.NUM_WORKERS
    assert cfg == ours
    assert (cfg.MODEL.DEVICE == "cuda") == torch.cuda.is_available()


def test_values_as_people_type_them():
    opts = [
        "SOLVER.BASE_LR",
        "1",
        "ORIENT.CLASSES",
        "ship",
        "ORIENT.TEST.SCALES",
        "1,2",
        "OUTPUT_DIR",
        "2027",
    ]
    cfg = load_config(
        "surround_nano", opts=[*opts, "ORIENT.TEST.VOTING", "false", "SOLVER.WEIGHT_DECAY", "1e-4"]
    )
    assert (cfg.SOLVER.BASE_LR, cfg.SOLVER.WEIGHT_DECAY, cfg.OUTPUT_DIR) == (1.0, 1e-4, "2027")
    assert (cfg.ORIENT.CLASSES, cfg.ORIENT.TEST.SCALES, cfg.ORIENT.TEST.VOTING) == (
        ("ship",),
        (1, 2),
        False,
    )


@pytest.mark.parametrize(
    ("opts", "message"),
    [
        (["SOLVER.MAXITER", 3], "did you mean SOLVER.MAX_ITER"),
        (["SOLVER.MAX_ITER", "many"], "takes a value like"),
        (["SOLVER.MAX_ITER"], "pairs"),
        (["ORIENT.WINDOW.SIZE", 100, "ORIENT.WINDOW.OVERLAP", 200], "at most 80%"),
        (["ORIENT.WINDOW.SIZE", 1024, "ORIENT.WINDOW.OVERLAP", 1023], "at most 80%"),
        (["ORIENT.WINDOW.SIZE", 2, "ORIENT.WINDOW.OVERLAP", 0], "from 32"),
        (["ORIENT.INPUT.SCALE", 1000], "from 0.005 to 10"),
        (["ORIENT.INPUT.SCALE", 1e-9], "from 0.005 to 10"),
        (["ORIENT.TEST.AUG_SCALES", (1, 1000)], "from 0.005 to 10"),
        (["ORIENT.INPUT.SCALE", 8, "ORIENT.TEST.SCALES", 8], "at most 10 times"),
        (["ORIENT.INPUT.LONGER_SIDE", 10**6], "to 32768"),
        (["ORIENT.TEST.MASKED_BRANCHES", "ax"], "letters from abcd"),
        (["INPUT.FORMAT", "BGR"], "must be RGB"),
    ],
)
def test_bad_overrides(opts, message):
    with pytest.raises(ConfigError, match=message):
        load_config("surround_nano", opts=opts)


def test_a_users_file_builds_on_a_shipped_one(tmp_path):
    for name in "mine.yaml", "surround_nano.yaml":
        text = "\ufeff_BASE_: surround_nano.yaml\r\nSEED: 4\r\n"
        cfg = load_config(write_text(tmp_path / name.split(".")[0] / name, text))
        assert (cfg.SEED, cfg.MODEL.META_ARCHITECTURE) == (4, "SurroundNet")


def test_bad_files(tmp_path):
    with pytest.raises(ConfigError, match="surround_R152"):
        load_config("surround_R15")
    with pytest.raises(ConfigError, match="not plain YAML"):
        load_config(write_text(tmp_path / "a.yaml", "SEED: !!python/object/apply:int ['3']"))
    write_text(tmp_path / "b.yaml", "_BASE_: c.yaml")
    with pytest.raises(ConfigError, match="no such config"):
        load_config(write_text(tmp_path / "c.yaml", "_BASE_: b.yaml"))


def test_a_checkpoint_describes_itself(trained):
    path = trained / "model_final.pth"
    stored = torch.load(path, weights_only=True)
    assert (stored["format_version"], stored["classes"]) == (2, ["plane", "ship", "vehicle"])
    assert stored["pixel_mean"] == pytest.approx([123.675, 116.28, 103.53])
    assert all(isinstance(tensor, torch.Tensor) for tensor in stored["model"].values())
    assert str(trained.parent) not in str(stored["config"])
    for config in None, "surround_nano":
        cfg = load_config(config, path)
        assert (cfg.ORIENT.CLASSES, cfg.ORIENT.WINDOW.SIZE) == (("plane", "ship", "vehicle"), 512)
    assert load_config(None, path, ["ORIENT.WINDOW.SIZE", 300]).ORIENT.WINDOW.SIZE == 300


def test_other_files_are_refused_as_weights(trained, tmp_path):
    whole = (trained / "model_best.pth").read_bytes()
    torch.save({"model": {}}, tmp_path / "foreign.pth")
    torch.save({"model": get_cfg()}, tmp_path / "pickled.pth")
    torch.save(
        checkpoint.read(trained / "model_best.pth") | {"format_version": 99}, tmp_path / "newer.pth"
    )
    write_text(tmp_path / "cut.pth", whole[: len(whole) // 2])
    write_text(tmp_path / "empty.pth", "")
    causes = {
        "foreign": "not a",
        "pickled": "not a",
        "newer": "upgrade",
        "cut": "damaged",
        "empty": "damaged",
        "absent": "no such",
    }
    for name, cause in causes.items():
        with pytest.raises(WeightsError, match=rf"{name}\.pth.*{cause}"):
            load_config("surround_nano", tmp_path / f"{name}.pth")
