"""This process's place among the others, and its device."""

import os
import sys
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import NoReturn, TypeVar

import torch
import torch.distributed as dist

from qlorajob.api.plan import Plan
from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol import channel
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_supervisor.protocol.messages import RankEnded

T = TypeVar("T")

# The supervisor catches hangs. A collective's own time-out would also fail a rank that waits for a slow download.
_COLLECTIVE_TIMEOUT = timedelta(hours=25)
_BLOCK_BYTES = 2**25


@dataclass(frozen=True)
class Ranks:
    rank: int
    world_size: int
    device: torch.device
    ranks_per_pod: int = 1

    @property
    def leads_its_pod(self) -> bool:
        return self.rank % self.ranks_per_pod == 0

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def total(self, *values: float) -> list[float]:
        tensor = torch.tensor(values, dtype=torch.float64, device=self.device)
        if self.world_size > 1:
            dist.all_reduce(tensor)
        return list(tensor.tolist())

    def wait_for_all(self) -> None:
        self.total(0)

    def gather(self, value: T) -> list[T]:
        values = [value] * self.world_size
        if self.world_size > 1:
            dist.all_gather_object(values, value)
        return values

    def from_leader(self, value: T) -> T:
        return self.gather(value)[0]

    def share_folder(self, folder: Path | None, copy: Path) -> Path | None:
        """The leader's folder as this rank can read it. Other pods get a copy, so they need share no disk."""
        source, sizes = self.from_leader(
            (folder, {p.name: p.stat().st_size for p in folder.iterdir()} if folder else {})
        )
        if source is None or self.world_size == self.ranks_per_pod:
            return source
        in_leaders_pod = self.rank < self.ranks_per_pod
        receives = self.leads_its_pod and not in_leaders_pod
        if receives:
            copy.mkdir(parents=True)
        for name, size in sizes.items():
            path = source / name if self.leads else copy / name if receives else Path(os.devnull)
            with path.open("rb" if self.leads else "wb") as file:
                for start in range(0, size, _BLOCK_BYTES):
                    block = torch.empty(min(_BLOCK_BYTES, size - start), dtype=torch.uint8)
                    if self.leads:
                        file.readinto(block.numpy())  # type: ignore[attr-defined]
                    dist.broadcast(block := block.to(self.device), 0)
                    if receives:
                        file.write(block.cpu().numpy())
        self.wait_for_all()
        return source if in_leaders_pod else copy

    def close(self) -> None:
        self.wait_for_all()
        dist.destroy_process_group()


def join(plan: Plan) -> Ranks:
    if "MASTER_ADDR" not in os.environ:  # accelerate starts a lone rank without a rendezvous
        os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if world_size != plan.world_size:
        raise Diagnosed(Reason.RENDEZVOUS_FAILED, f"the launcher started {world_size} of {plan.world_size} ranks")
    device = torch.device("cpu")
    if plan.device == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    # Made here because Trainer ignores its time-out on the CPU.
    backend = {"backend": "nccl", "device_id": device} if plan.device == "cuda" else {"backend": "gloo"}
    dist.init_process_group(timeout=_COLLECTIVE_TIMEOUT, **backend)
    return Ranks(rank, world_size, device, int(os.environ.get("LOCAL_WORLD_SIZE", "1")))


def exit_now(code: int) -> NoReturn:
    """Runs no destructors: DDP's joins gloo's threads while it holds the lock that they need, and can hang."""
    channel.send(RankEnded(failed=False))
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)
