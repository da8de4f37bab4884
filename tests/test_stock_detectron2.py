"""Our parts inside Detectron2's own trainer, loaders, checkpointer and visualiser."""

import pickle

import cv2
import numpy as np
import pytest
import torch
from detectron2.data import (
    DatasetCatalog,
    MetadataCatalog,
    build_detection_test_loader,
    build_detection_train_loader,
)
from detectron2.engine import DefaultPredictor, DefaultTrainer
from detectron2.evaluation import inference_on_dataset
from detectron2.modeling import build_model
from detectron2.structures import Instances, RotatedBoxes
from helpers import QUICK, sample, small_model

import d2_orient
from d2_orient import RotatedDatasetMapper, RotatedDetectionEvaluator, WeightsError, load_config

CLASSES = ("plane", "ship", "vehicle")
RESNET = ["MODEL.RESNETS.DEPTH", 18, "MODEL.RESNETS.RES2_OUT_CHANNELS", 64]
RESNET += ["MODEL.RESNETS.NORM", "BN", "MODEL.FPN.OUT_CHANNELS", 32]


def on_fpn(*levels):
    features = ["MODEL.RESNETS.OUT_FEATURES", levels, "MODEL.FPN.IN_FEATURES", levels]
    return [*RESNET, *features, "MODEL.BACKBONE.NAME", "build_resnet_fpn_backbone"]


@pytest.fixture(params=["ours", "plain"])
def registered(request, generated):
    """The generated training set, as we register it or as a user's plain records."""
    if request.param == "plain" and "plain" not in DatasetCatalog:
        records = [r | {"class_names": None} for r in DatasetCatalog.get("gen_train")]
        DatasetCatalog.register("plain", lambda: records)
        MetadataCatalog.get("plain").thing_classes = list(CLASSES)
    return "gen_train" if request.param == "ours" else "plain"


def test_the_mapper_matches_classes_by_name(registered):
    taught = []
    for classes in CLASSES, CLASSES[::-1]:
        opts = [*QUICK, "DATASETS.TRAIN", registered, "ORIENT.CLASSES", classes]
        mapper = RotatedDatasetMapper(load_config("surround_nano", opts=opts), True)
        np.random.seed(0)
        windows = map(mapper, DatasetCatalog.get(registered))
        taught.append([classes[i] for window in windows for i in window["instances"].gt_classes])
    assert taught[0] == taught[1]
    assert len(set(taught[0])) == 3


def test_the_evaluator_matches_classes_by_name(generated):
    class Perfect(torch.nn.Module):
        def forward(self, inputs):
            objects = records[inputs[0]["file_name"]]["annotations"]
            found = Instances(
                (256, 256),
                pred_boxes=RotatedBoxes(torch.tensor([o["bbox"] for o in objects]).view(-1, 5)),
                pred_classes=torch.tensor([2 - o["category_id"] for o in objects]).long(),
                scores=torch.ones(len(objects)),
            )
            return [{"instances": found, "class_names": CLASSES[::-1]}]

    records = {record["file_name"]: record for record in DatasetCatalog.get("gen_val")}
    cfg = load_config("surround_nano")
    loader = build_detection_test_loader(cfg, "gen_val", mapper=RotatedDatasetMapper(cfg, False))
    result = inference_on_dataset(Perfect(), loader, RotatedDetectionEvaluator("gen_val"))
    assert result["bbox"]["AP50_voc12"] == pytest.approx(100)


def test_the_predictors_metadata_has_the_models_classes(trained, generated):
    predictor = DefaultPredictor(load_config("surround_nano.yaml", trained / "model_final.pth"))
    output = predictor(cv2.imread(str(generated / "val/images/val_000.png")))
    assert tuple(predictor.metadata.thing_classes) == output["class_names"] == CLASSES


def test_default_trainers_checkpoint_opens_everywhere(generated, tmp_path):
    class Stock(DefaultTrainer):
        @classmethod
        def build_train_loader(cls, cfg):
            return build_detection_train_loader(cfg, mapper=RotatedDatasetMapper(cfg, True))

    opts = [*QUICK, "DATASETS.TRAIN", "gen_train", "DATASETS.TEST", (), "SOLVER.MAX_ITER", 3]
    opts += ["OUTPUT_DIR", tmp_path, "DATALOADER.NUM_WORKERS", 0]
    trainer = Stock(d2_orient.training_config(load_config("surround_nano", opts=opts)))
    trainer.resume_or_load(resume=False)
    trainer.train()
    model, image = tmp_path / "model_final.pth", np.zeros((64, 64, 3), np.uint8)
    assert d2_orient.Predictor(model).class_names == CLASSES
    assert DefaultPredictor(load_config(weights=model))(image)["class_names"] == CLASSES
    tuned = load_config("surround_nano", model, [*opts, "OUTPUT_DIR", tmp_path / "tuned"])
    assert torch.equal(
        d2_orient.Trainer(tuned).model.head.output.bias, trainer.model.head.output.bias
    )


def test_bare_tensors_predict_when_the_config_supplies_the_rest(trained, generated, tmp_path):
    whole, image = trained / "model_final.pth", generated / "val/images/val_000.png"
    torch.save(torch.load(whole)["model"], bare := tmp_path / "bare.pth")
    with pytest.raises(WeightsError, match="give its config file"):
        d2_orient.Predictor(bare)
    (ours,), (expected,) = (
        d2_orient.predict(model, image, config=trained / "config.yaml", score_threshold=0.3)
        for model in (bare, whole)
    )
    assert len(ours) > 0
    assert np.array_equal(ours.corners, expected.corners)


def test_a_pickle_of_backbone_weights_starts_a_run(generated, tmp_path):
    opts = [*QUICK, *on_fpn("res3", "res4"), "ORIENT.DATA.PATH", generated, "OUTPUT_DIR", tmp_path]
    resnet = d2_orient.Trainer(load_config("soba_R50", opts=opts)).model.backbone.bottom_up
    arrays = {name: tensor.numpy() + 1 for name, tensor in resnet.state_dict().items()}
    contents = {"model": arrays, "__author__": "torchvision", "matching_heuristics": True}
    (file := tmp_path / "R-18.pkl").write_bytes(pickle.dumps(contents))
    loaded = d2_orient.Trainer(load_config("soba_R50", file, opts)).model.backbone.bottom_up
    assert np.array_equal(loaded.res3[0].conv1.weight.detach(), arrays["res3.0.conv1.weight"])


def test_a_partial_load_is_allowed_but_cannot_predict():
    model = small_model("surround_nano")
    part = {name: t for name, t in model.state_dict().items() if name.startswith("backbone.")}
    assert model.load_state_dict(part, strict=False).missing_keys
    with pytest.raises(WeightsError, match="do not fit"):
        model.eval()([sample([])])


@pytest.mark.parametrize("name", ["surround_R50", "surround_nano", "soba_R50", "soba_nano"])
@pytest.mark.parametrize("levels", [("res2", "res3", "res4", "res5"), ("res4", "res5")])
def test_both_detectors_work_on_detectron2s_fpn(name, levels):
    cfg = load_config(name, opts=[*on_fpn(*levels), "ORIENT.CLASSES", ("a", "b")])
    model, inputs = build_model(cfg), [sample([[40, 40, 30, 12, 20]]) for _ in range(2)]
    sum(model(inputs).values()).backward()
    assert model.backbone.state_dict(keep_vars=True)
    assert any(p.grad is not None and p.grad.any() for p in model.backbone.parameters())
    assert model.eval()(inputs)[0]["instances"].image_size == (96, 96)
