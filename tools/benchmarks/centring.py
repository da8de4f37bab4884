"""What an export gains from subtracting the mean as its batch is filled, and not in its graph."""

import argparse
from functools import partial
from unittest import mock

import numpy as np
from timing import in_turns

import d2_orient
from d2_orient.data.generated import generate_scene
from d2_orient.deploy import RUNTIMES, exported


def main() -> None:
    """Print the table, for a generated 1024 px image."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an export for RGB images")
    model, (image, _) = parser.parse_args().model, generate_scene(np.random.default_rng(0), 1024)
    unchanged = mock.patch.object(
        exported, "_without_centring", lambda graph: (graph.SerializeToString(), np.zeros(3, "f4"))
    )
    print("| Runtime | In the graph, ms | In the batch, ms |\n|---|---|---|")
    for runtime in RUNTIMES:
        with unchanged:
            plain = d2_orient.Predictor(model, runtime=runtime)
        ours = d2_orient.Predictor(model, runtime=runtime)
        times = in_turns({"graph": partial(plain, image), "batch": partial(ours, image)}, 25)
        print(f"| {runtime} | {times['graph']:.0f} | {times['batch']:.0f} |", flush=True)


if __name__ == "__main__":
    main()
