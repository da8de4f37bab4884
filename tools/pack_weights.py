"""Make a checkpoint small enough to share: only the weights that predict, in float16."""

import argparse
from pathlib import Path

import torch

from d2_orient import checkpoint
from d2_orient.config import describe, with_values
from d2_orient.data.selection import ClassSelection
from d2_orient.deploy import load_model
from d2_orient.files import prepare
from d2_orient.modeling import build_detector
from d2_orient.modeling.weights import load_to_fine_tune


def pack(source: Path, output: Path, without: list[str], opts: list[str]) -> None:
    """Write `source` to `output`, less the classes in `without`."""
    prepare(output)
    loaded = load_model(source, ["MODEL.DEVICE", "cpu", *opts])
    names, keys = loaded.detector.classes, loaded.cfg.ORIENT
    dropped = ClassSelection(without).selected(names) if without else ()
    kept = {
        "ORIENT.CLASSES": tuple(name for name in names if name not in dropped),
        "ORIENT.HEADING_CLASSES": tuple(c for c in keys.HEADING_CLASSES if c not in dropped),
    }
    model = build_detector(cfg := with_values(loaded.cfg, kept))
    load_to_fine_tune(model, checkpoint.read(source), str(source))
    thresholds = zip(names, loaded.class_thresholds, strict=False)
    checkpoint.write(
        output,
        {name: _shrunk(tensor) for name, tensor in model.state_dict().items()},
        **describe(cfg),
        score_threshold=loaded.threshold,
        class_thresholds=[value for name, value in thresholds if name not in dropped],
    )


def _shrunk(tensor: torch.Tensor) -> torch.Tensor:
    """Norms' statistics may not fit float16, and take little room."""
    return tensor.half() if tensor.ndim == 4 else tensor


def main() -> None:
    """Pack one checkpoint."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("opts", nargs="*", metavar="KEY VALUE", help="config overrides")
    parser.add_argument("--without", nargs="+", default=[], metavar="CLASS")
    args = parser.parse_args()
    pack(args.model, args.output, args.without, args.opts)


if __name__ == "__main__":
    main()
