"""Times a DataLoader of features. usage: feature_rate.py SECONDS WORKERS BATCH NPZ_FOLDER FILE"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, RandomSampler


class PerImage(Dataset[torch.Tensor]):
    def __init__(self, folder: Path) -> None:
        self.paths = sorted(folder.iterdir())

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        with np.load(self.paths[index]) as archive:
            return torch.from_numpy(archive["x"])


class Mapped(Dataset[torch.Tensor]):
    """The rows of mtrain's fp32 file, which are its last bytes."""

    def __init__(self, path: Path, like: PerImage) -> None:
        offset = path.stat().st_size - len(like) * like[0].nbytes
        self.rows = np.memmap(path, np.float32, "r", offset).reshape(len(like), -1)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.from_numpy(self.rows[index])


def rate(data: PerImage | Mapped, seconds: float, workers: int, batch: int) -> dict[str, float]:
    """The workers last, as they would through a long epoch."""
    sampler = RandomSampler(data, num_samples=10**9)
    batches = iter(DataLoader(data, batch, sampler=sampler, num_workers=workers))
    mean = float(next(batches).mean())
    for _ in range(3 * workers - 1):
        next(batches)
    start, samples = time.monotonic(), 0
    while (elapsed := time.monotonic() - start) < seconds:
        samples += sum(len(next(batches)) for _ in range(workers))
    return {"samples_per_second": samples / elapsed, "mean": mean}


def main() -> None:
    setting = float(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    files = PerImage(Path(sys.argv[4]))
    mapped = Mapped(Path(sys.argv[5]), files)
    print(json.dumps({"npz": rate(files, *setting), "mapped": rate(mapped, *setting)}))


if __name__ == "__main__":
    main()
