"""Several processes, on GPUs or CPUs, started by ``torchrun`` or by Detectron2's flags."""

import os
import signal
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from detectron2.utils import comm
from torch.multiprocessing import ProcessExitedException, start_processes

from ..errors import ConfigError

_GRACE_SECONDS = 10  # for the others to end once one process has failed


@contextmanager
def joined(gradients: bool, on_gpus: bool = True, init_method: str = "env://") -> Iterator[None]:
    """Join the processes that the environment describes, as ``torchrun`` sets it, if there are any.

    With `gradients` they work in step, over NCCL if they are `on_gpus`. Otherwise one may wait
    days for another.
    """
    world = int(os.environ.get("WORLD_SIZE", 1))
    if world == 1 or dist.is_initialized():
        yield
        return
    if gpus := on_gpus * torch.cuda.device_count():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % gpus)
    warnings.filterwarnings("ignore", "TypedStorage is deprecated")  # from Detectron2's gather
    backend = "nccl" if gpus and gradients else "gloo"
    timeout = timedelta(hours=2) if gradients else timedelta(days=20)
    dist.init_process_group(backend, init_method, timeout, world, int(os.environ["RANK"]))
    try:
        if gradients:  # Detectron2 0.6 has no public way to set this, and its main branch reads it
            size = int(os.environ.get("LOCAL_WORLD_SIZE", world))
            comm._LOCAL_PROCESS_GROUP = dist.new_subgroups(size)[0]
        yield
    finally:
        comm._LOCAL_PROCESS_GROUP = None
        comm._get_global_gloo_group.cache_clear()
        dist.destroy_process_group()


def launch(
    task: Callable[[], None], processes: int, machines: int, machine: int, url: str, on_gpus: bool
) -> None:
    """Run `task` in this machine's processes: one a GPU, or else on the CPU."""
    if 0 < (gpus := on_gpus * torch.cuda.device_count()) < processes:
        raise ConfigError(f"--num-gpus is {processes}, but PyTorch sees {gpus}")
    if not 0 <= machine < machines or (url == "auto" and machines > 1):
        raise ConfigError("each machine needs its --machine-rank, and --dist-url tcp://HOST:PORT")
    with tempfile.TemporaryDirectory() as folder:
        url = Path(folder, "store").as_uri() if url == "auto" else url
        arguments = task, processes, machines, machine, url, on_gpus
        context = start_processes(_work, arguments, processes, join=False)

        def pass_on(number: int, _frame: object) -> None:
            for process in context.processes:
                if process.is_alive():
                    os.kill(process.pid, number)

        earlier = {n: signal.signal(n, pass_on) for n in (signal.SIGINT, signal.SIGTERM)}
        try:
            while not context.join(grace_period=_GRACE_SECONDS):
                pass
        except ProcessExitedException as error:  # it has said why, unless it was killed
            raise SystemExit(
                error.exit_code if error.exit_code > 0 else 128 - error.exit_code
            ) from None
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)


def _work(
    local: int,
    task: Callable[[], None],
    processes: int,
    machines: int,
    machine: int,
    url: str,
    on_gpus: bool,
) -> None:
    place = {
        "RANK": machine * processes + local,
        "WORLD_SIZE": machines * processes,
        "LOCAL_RANK": local,
        "LOCAL_WORLD_SIZE": processes,
    }
    os.environ |= {key: str(value) for key, value in place.items()}
    torch.set_num_threads(max(1, torch.get_num_threads() // processes))
    with joined(gradients=True, on_gpus=on_gpus, init_method=url):
        task()
