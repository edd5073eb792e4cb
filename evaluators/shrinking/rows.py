"""Samples as named columns of tensors. Those of one shape lie together, so none is ever padded."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from safetensors.torch import load_file
from torch import Tensor

from evaluators.shrinking.graph import save_tensors

Batch = dict[str, Tensor]


def count(batch: Mapping[str, Tensor]) -> int:
    return len(next(iter(batch.values())))


def taken(batch: Mapping[str, Tensor], rows: Tensor | slice) -> Batch:
    return {name: column[rows] for name, column in batch.items()}


def moved(batch: Mapping[str, Tensor], device: torch.device) -> Batch:
    return {name: column.to(device) for name, column in batch.items()}


@dataclass(frozen=True)
class Rows:
    buckets: list[Batch]

    @classmethod
    def of(cls, batches: Iterable[Batch]) -> Self:
        alike = defaultdict[object, list[Batch]](list)
        for batch in filter(count, batches):
            alike[tuple((name, column.shape[1:]) for name, column in batch.items())].append(batch)
        return cls(
            [{n: torch.cat([b[n] for b in same]) for n in same[0]} for same in alike.values()]
        )

    def __len__(self) -> int:
        return sum(map(count, self.buckets))

    def __add__(self, other: "Rows") -> "Rows":
        return Rows([*self.buckets, *other.buckets])

    def batches(self, size: int, generator: torch.Generator | None = None) -> Iterator[Batch]:
        """Yield every sample once, in batches of up to that size. A generator shuffles them."""
        pieces = []
        for bucket in self.buckets:
            rows = count(bucket)
            order = torch.randperm(rows, generator=generator) if generator else torch.arange(rows)
            pieces += [(bucket, piece) for piece in order.tensor_split(-(-rows // size))]
        places = torch.randperm(len(pieces), generator=generator) if generator else None
        for at in range(len(pieces)) if places is None else places.tolist():
            yield taken(*pieces[at])

    def sample(self, most: int) -> "Rows":
        """Return at most so many, which are always the same ones."""
        chosen = torch.randperm(len(self), generator=torch.Generator().manual_seed(0)) < most
        masks = torch.split(chosen, [count(bucket) for bucket in self.buckets])
        return Rows.of(map(taken, self.buckets, masks))

    def typical(self, size: int) -> Batch:
        """Return a batch of the shape that the median sample has, with repeats if it must."""
        passed = 0
        for bucket in sorted(self.buckets, key=lambda b: sum(c[0].numel() for c in b.values())):
            if 2 * (passed := passed + count(bucket)) >= len(self):
                return taken(bucket, torch.arange(size) % count(bucket))
        raise ValueError("there are no samples")

    def unpadded(self, mask: str, columns: Container[str]) -> "Rows":
        """Cut the padding off the columns of tokens, but for what keeps the shapes few."""
        pieces = []
        for bucket in self.buckets:
            shape = bucket[mask].shape
            lengths = ((bucket[mask] != 0) * torch.arange(1, shape[1] + 1)).amax(1).clamp(min=1)
            steps = 2 ** (lengths.log2().floor().long() - 2).clamp(min=2)
            lengths = (-(-lengths // steps) * steps).clamp(max=shape[1])
            for length in sorted(set(lengths.tolist())):
                own = taken(bucket, lengths == length).items()
                pieces.append({n: c[:, :length] if n in columns else c for n, c in own})
        return Rows.of(pieces)

    def save(self, file: Path) -> None:
        columns = {
            f"{at} {n}": c for at, bucket in enumerate(self.buckets) for n, c in bucket.items()
        }
        save_tensors(columns, file)

    @classmethod
    def load(cls, file: Path) -> Self:
        buckets = defaultdict[int, Batch](dict)
        for key, column in sorted(load_file(file).items()):
            at, name = key.split()
            buckets[int(at)][name] = column
        return cls([buckets[at] for at in sorted(buckets)])
