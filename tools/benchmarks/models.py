"""Parameters, FLOPs and latency of each shipped config on one generated 1024 px image.

Weights are random and nothing passes the score threshold, so NMS costs nothing here. Every config
makes one pass over the whole image, whatever its own window and scales.
"""

import argparse
from functools import partial

import numpy as np
import torch
from detectron2.engine import DefaultPredictor
from timing import milliseconds
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import d2_orient
from d2_orient.config import shipped_configs
from d2_orient.data.generated import generate_scene

ONE_PASS = ["ORIENT.WINDOW.SIZE", 1024, "ORIENT.TEST.SCALES", 1, "ORIENT.INPUT.LONGER_SIDE", 0]


def untrained_predictor(name: str, *opts: object) -> DefaultPredictor:
    """Detectron2's predictor on random weights, for DOTA's 15 classes."""
    cfg = d2_orient.load_config(name, opts=["ORIENT.BACKBONE.PRETRAINED", False, *opts])
    predictor = DefaultPredictor(cfg)
    predictor.model.guard.trust()
    return predictor


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    # The recipes for HRSC2016 and UCAS-AOD run the networks of the configs that they extend.
    networks = [name for name in shipped_configs() if not name.endswith(("hrsc2016", "ucas_aod"))]
    parser.add_argument("configs", nargs="*", default=networks)
    image, _ = generate_scene(np.random.default_rng(0), 1024)
    repeats, warm_up = (20, 3) if torch.cuda.is_available() else (3, 1)
    print("| Config | Parameters, M | GFLOPs | Latency, ms |\n|---|---|---|---|")
    for name in parser.parse_args().configs:
        predictor = untrained_predictor(name, *ONE_PASS)
        parameters = sum(parameter.numel() for parameter in predictor.model.parameters())
        latency = milliseconds(partial(predictor, image), repeats, warm_up)
        model = predictor.model.requires_grad_(False)
        # The counter does not see into fused attention.
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            model.network(model.batch([torch.from_numpy(image).permute(2, 0, 1)]))
        flops = counter.get_total_flops()
        print(
            f"| `{name}` | {parameters / 1e6:.2f} | {flops / 1e9:.1f} | {latency:.0f} |", flush=True
        )


if __name__ == "__main__":
    main()
