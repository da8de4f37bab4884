"""The stream of training batches."""

import itertools
import signal
from collections.abc import Callable, Generator
from typing import Any

import cv2
import numpy as np
from detectron2.utils import comm
from torch.utils.data import DataLoader, Dataset

from ..errors import OrientError
from .mapper import RotatedDatasetMapper, Sample


class _Batches(Dataset):
    """Hands a worker's `OrientError` back as a value, so that it is raised without a traceback."""

    def __init__(self, make: Callable[[Any], list[Sample]]) -> None:
        self.make = make

    def __getitem__(self, key: Any) -> list[Sample] | OrientError:
        try:
            return self.make(key)
        except OrientError as error:
            return error


def _unchanged(batch: Any) -> Any:
    return batch


def _start_worker(_worker: int) -> None:
    cv2.setNumThreads(0)
    for number in signal.SIGINT, signal.SIGTERM:  # the trainer saves first, then ends its workers
        signal.signal(number, signal.SIG_IGN)


class TrainingWindows:
    """An endless stream of batches. Each window depends only on the seed, the step and its slot."""

    def __init__(
        self, mapper: RotatedDatasetMapper, batch_size: int, seed: int, workers: int
    ) -> None:
        self.mapper = mapper
        self.slots = range(comm.get_rank(), batch_size, comm.get_world_size())
        self.seed = seed
        self.workers = workers

    def batch(self, step: int) -> list[Sample]:
        """This process's share of the batch for `step`."""
        return self.mapper.windows(
            [np.random.default_rng([self.seed, step, slot]) for slot in self.slots]
        )

    def starting_at(self, step: int) -> Generator[list[Sample], None, None]:
        """The batches from `step` on."""
        for batch in DataLoader(
            _Batches(self.batch),
            batch_size=None,
            sampler=itertools.count(step),
            num_workers=self.workers,
            collate_fn=_unchanged,
            worker_init_fn=_start_worker,
        ):
            if isinstance(batch, OrientError):
                raise batch
            yield batch
