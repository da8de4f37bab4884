"""MMRotate's S2ANet-R50, for `versus_mmrotate.py` to run in MMRotate's own environment.

Predicts on the image named by each line of standard input, and answers with the seconds it took.
"""

import collections
import collections.abc
import sys
import time
from pathlib import Path

import cv2
import mmcv


def main() -> None:
    """Serve until standard input ends."""
    # MMRotate 1.0.0rc1 predates today's releases, and refuses them by their numbers alone.
    collections.Sequence = collections.abc.Sequence  # type: ignore[attr-defined]
    mmcv.__version__ = "2.0.1"
    import mmdet

    mmdet.__version__ = "3.0.0"
    import mmrotate
    from mmdet.apis import inference_detector, init_detector
    from mmrotate.utils import register_all_modules

    register_all_modules()
    config = Path(mmrotate.__file__).parent / ".mim/configs/s2anet/s2anet-le135_r50_fpn_1x_dota.py"
    model = init_detector(str(config), device="cpu", palette="dota")
    for layer in [model.bbox_head_init, *model.bbox_head_refine]:
        layer.init_weights()  # the usual prior, so that random weights find nothing
    for line in sys.stdin:
        image, start = cv2.imread(line.strip()), time.perf_counter()
        found = inference_detector(model, image).pred_instances
        print("result", time.perf_counter() - start, len(found), flush=True)


if __name__ == "__main__":
    main()
