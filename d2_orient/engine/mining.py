"""Finding a model's false alarms on its own training images, so that later crops can show them."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.engine import HookBase
from detectron2.structures import Instances
from detectron2.utils import comm

from ..data.records import Scene
from ..data.sampling import CropSampler, Outlines, evened
from ..evaluation.scoring import NOTHING, ObjectTable, PolygonDetections, best_truths
from ..modeling import OrientedDetector
from .scoring import cost_in_steps, predictions

logger = logging.getLogger(__name__)

_ROUNDS = (0.15, 0.35, 0.55, 0.75)  # shares of the run
_BUDGET = 0.025  # of the run's time, for each round
_FEWEST_STEPS = 500  # before which a model's mistakes say little
_SHARPNESS = 2  # a false alarm is shown in proportion to this power of its score
_KEPT = 10_000  # draws from one round's false alarms


class FalseAlarmMiner(HookBase):
    """Searches some of the training scenes a few times in a run, and tells the sampler."""

    def __init__(self, cfg: CfgNode, sampler: CropSampler) -> None:
        self.cfg, self.sampler = cfg, sampler
        self.rounds = 0 if sampler.mined else len(_ROUNDS)  # that are done
        self._found = Outlines(np.zeros(0, int), np.zeros((0, 4, 2)), np.zeros(0))
        self._costs = np.array(cost_in_steps(cfg, sampler.scenes))

    def before_step(self) -> None:
        """Mine, if a round is due."""
        step, steps = self.trainer.iter, self.trainer.max_iter
        if step >= _FEWEST_STEPS and self._rounds_by(step, steps) > self.rounds:
            self.trainer.restart_loader()  # its processes hold a copy of the sampler
            with self.trainer.predicting() as model:
                self.mine(model, step, steps)

    def steps_to_come(self, steps: int) -> float:
        """How many steps' time the remaining rounds will take, in a run of this length."""
        return (len(_ROUNDS) - self.rounds) * min(_BUDGET * steps, self._costs.sum())

    def mine(self, model: OrientedDetector, step: int, steps: int) -> None:
        """Search as many scenes as the budget allows. Earlier finds in the others stay."""
        order = np.random.default_rng(self.cfg.SEED).permutation(len(self._costs))
        order = order[self._costs[order] <= _BUDGET * steps]
        count = self._costs[order].cumsum().searchsorted(_BUDGET * steps, "right")
        searched = np.roll(order, -count * self.rounds)[:count].tolist()
        scenes = [self.sampler.scenes[position] for position in searched]
        positions = dict(zip(map(id, scenes), searched, strict=True))
        share = {
            positions[id(scene)]: _false_alarms(scene, PolygonDetections.of(instances))
            for scene, instances in predictions(self.cfg, model, scenes)
            if isinstance(instances, Instances)  # training names a damaged image itself
        }
        found = dict(sorted(item for part in comm.all_gather(share) for item in part.items()))
        new = _drawn(found, len(self._costs), np.random.default_rng([self.cfg.SEED, step]))
        # An earlier round's were drawn from worse mistakes, some of which are since mended.
        kept = ~np.isin(self._found.owners, searched)
        old = self._found._replace(weights=self._found.weights / 2)
        merged = (np.concatenate([a[kept], b]) for a, b in zip(old, new, strict=True))
        self._adopt(Outlines(*merged), self._rounds_by(step, steps))
        logger.info("Searched %d training images for false alarms to learn from", len(scenes))

    def state_dict(self) -> dict[str, Any]:
        """What resuming needs."""
        return {"rounds": self.rounds, "found": [torch.from_numpy(part) for part in self._found]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The reverse of `state_dict`."""
        if self.sampler.mined:
            self._adopt(Outlines(*(part.numpy() for part in state["found"])), state["rounds"])

    def _adopt(self, found: Outlines, rounds: int) -> None:
        self._found, self.rounds = found, rounds
        self.sampler.show_false_alarms(found)

    @staticmethod
    def _rounds_by(step: int, steps: int) -> int:
        return sum(step >= share * steps for share in _ROUNDS)


def _false_alarms(scene: Scene, found: PolygonDetections) -> PolygonDetections:
    found = found.labelled_in(scene)
    overlaps, _ = best_truths(ObjectTable.of([found]), ObjectTable.of([scene]))
    return found.take(overlaps < 0.5)


def _drawn(found: dict[int, PolygonDetections], scenes: int, rng: np.random.Generator) -> Outlines:
    """Confident ones are favoured, but no scene or class may take over. The weights sum to 1."""
    parts: Sequence[PolygonDetections] = [NOTHING, *found.values()]
    quads, scores, classes = map(np.concatenate, zip(*parts, strict=True))
    owners = np.repeat([*found], [len(part.scores) for part in found.values()]).astype(int)
    if not len(owners):
        return Outlines(owners, quads, scores)
    weights = evened(evened(scores**_SHARPNESS, classes * scenes + owners, 0.5), classes, 0.3)
    counts = rng.multinomial(_KEPT, weights / weights.sum())
    return Outlines(owners[counts > 0], quads[counts > 0], counts[counts > 0] / _KEPT)
