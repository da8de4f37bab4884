"""Where the time of a training step goes: the trainer's own steps, with timers on their parts."""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from detectron2.utils.events import EventStorage
from timing import now
from torch.utils import _pytree

import d2_orient
from d2_orient.data.generated import write_dataset

WARM_UP, STEPS = 100, 200

spent: dict[str, float] = defaultdict(float)


def timed(name: str, call: Callable[..., Any]) -> Callable[..., Any]:
    """`call`, adding its time to `spent`."""

    def wrapper(*arguments: Any) -> Any:
        start = now()
        result = call(*arguments)
        spent[name] += now() - start
        return result

    return wrapper


def with_backward(losses: Callable[..., Any]) -> Callable[..., Any]:
    """`losses`, with its own share of the backward pass done at once so that it can be timed."""

    def wrapper(outputs: Any, targets: Any) -> dict[str, torch.Tensor]:
        leaves, structure = _pytree.tree_flatten(outputs)
        live = [i for i, leaf in enumerate(leaves) if getattr(leaf, "requires_grad", False)]
        cut = [
            leaf.detach().requires_grad_() if i in live else leaf for i, leaf in enumerate(leaves)
        ]
        torch.autograd.backward(
            list(losses(_pytree.tree_unflatten(cut, structure), targets).values())
        )
        reached = [i for i in live if cut[i].grad is not None]
        return {"loss": torch.stack([(leaves[i] * cut[i].grad).sum() for i in reached]).sum()}

    return wrapper


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config-file", default="surround_nano")
    parser.add_argument("--data", help="a labelled folder; by default, generated scenes")
    parser.add_argument("opts", nargs="*")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, EventStorage() as storage:
        if args.data is None:
            write_dataset(Path(folder), {"train": 40})
        opts = ["OUTPUT_DIR", Path(folder, "run"), "ORIENT.DATA.PATH", args.data or folder]
        trainer: Any = d2_orient.Trainer(
            d2_orient.load_config(args.config_file, None, opts + args.opts)
        )
        trainer.storage, model = storage, trainer.model
        model.targets = timed("Targets and losses", model.targets)
        model.losses = timed("Targets and losses", with_backward(model.losses))
        trainer.optimizer.step = timed("Optimiser", trainer.optimizer.step)
        step = timed("Whole step", trainer.run_step)
        for trainer.iter in range(WARM_UP + STEPS):
            if trainer.iter == WARM_UP:
                spent.clear()
            step()
            trainer.scheduler.step()
            spent["Loading"] += storage.history("data_time").latest()
    whole = spent.pop("Whole step")
    spent["Network and the rest"] = whole - sum(spent.values())
    print("| Part | ms | Share |\n|---|---|---|")
    for name, seconds in [*spent.items(), ("Whole step", whole)]:
        print(f"| {name} | {1000 * seconds / STEPS:.1f} | {seconds / whole:.0%} |")


if __name__ == "__main__":
    main()
