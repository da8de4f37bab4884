"""The stream of training batches, and the images of a test set."""

import functools
import itertools
import signal
import sys
from collections.abc import Callable, Generator, Iterator
from typing import Any

import cv2
import numpy as np
from detectron2.config import CfgNode
from detectron2.data import build_detection_test_loader
from detectron2.utils import comm
from torch.utils.data import DataLoader, Dataset, get_worker_info

from ..errors import OrientError
from .mapper import RotatedDatasetMapper, Sample
from .parcels import Parcel

# Python 3.14's default would import PyTorch and the user's script again in every worker.
_START_METHOD = "fork" if sys.platform == "linux" else None


class _Batches(Dataset):
    """Hands a worker's `OrientError` back as a value, so that it is raised without a traceback."""

    def __init__(self, make: Callable[[Any], list[Sample]]) -> None:
        self.make = make

    def __getitem__(self, key: Any) -> list[Sample] | Parcel | OrientError:
        try:
            return Parcel.of(self.make(key)) if get_worker_info() else self.make(key)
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
        self,
        mapper: RotatedDatasetMapper,
        batch_size: int,
        seed: int,
        workers: int,
        pinned: bool = False,
    ) -> None:
        self.mapper = mapper
        self.slots = range(comm.get_rank(), batch_size, comm.get_world_size())
        self.seed = seed
        self.workers = workers
        self.pinned = pinned  # so that a GPU copies a batch while it works
        self.start = 0  # the step whose batch an iterator gives first

    def batch(self, step: int) -> list[Sample]:
        """This process's share of the batch for `step`."""
        return self.mapper.windows(
            [np.random.default_rng([self.seed, step, slot]) for slot in self.slots]
        )

    def __iter__(self) -> Generator[list[Sample]]:
        for batch in DataLoader(
            _Batches(self.batch),
            batch_size=None,
            sampler=itertools.count(self.start),
            num_workers=self.workers,
            collate_fn=_unchanged,
            pin_memory=self.pinned,
            worker_init_fn=_start_worker,
            multiprocessing_context=_START_METHOD if self.workers else None,
        ):
            if isinstance(batch, OrientError):
                raise batch
            yield batch.opened() if isinstance(batch, Parcel) else batch


class WholeImages:
    """Detectron2's test loader with our mapper. Our own scoring reads its scenes by window."""

    def __init__(self, cfg: CfgNode, dataset_name: str) -> None:
        self.cfg = cfg
        self.dataset_name = dataset_name

    @functools.cached_property
    def _loader(self) -> DataLoader:
        mapper = RotatedDatasetMapper(self.cfg, False)
        return build_detection_test_loader(self.cfg, self.dataset_name, mapper=mapper)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[list[Sample]]:
        return iter(self._loader)
