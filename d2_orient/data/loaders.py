"""Streams of model inputs for training and for scoring."""

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any

import cv2
import numpy as np
from detectron2.utils import comm
from torch.utils.data import DataLoader, Dataset

from ..errors import OrientError
from .mapper import RotatedDatasetMapper, Sample
from .records import Scene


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


def _single_threaded(_worker: int) -> None:
    cv2.setNumThreads(0)


def _stream(
    make: Callable[[Any], list[Sample]], keys: Iterable[Any], workers: int
) -> Generator[list[Sample], None, None]:
    for batch in DataLoader(
        _Batches(make),
        batch_size=None,
        sampler=keys,
        num_workers=workers,
        collate_fn=_unchanged,
        worker_init_fn=_single_threaded,
    ):
        if isinstance(batch, OrientError):
            raise batch
        yield batch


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
        return _stream(self.batch, itertools.count(step), self.workers)


class WholeScenes:
    """This process's share of some scenes, each whole, in batches of one."""

    def __init__(self, scenes: Sequence[Scene], workers: int) -> None:
        share = scenes[comm.get_rank() :: comm.get_world_size()]
        self.records = [{"file_name": str(s.image), "image_id": s.name} for s in share]
        self.mapper = RotatedDatasetMapper(is_train=False)
        self.workers = min(workers, len(share) // 16)

    def _batch(self, index: int) -> list[Sample]:
        return [self.mapper(self.records[index])]

    def __len__(self) -> int:
        return len(self.records)

    def __iter__(self) -> Iterator[list[Sample]]:
        return _stream(self._batch, range(len(self)), self.workers)
