"""What `shrink` keeps in its run directory, and whose work that is."""

import hashlib
import json
import shutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from torch import nn

from evaluators.architectures.cut import Cut
from evaluators.errors import InputError
from evaluators.fingerprint import digest_of
from evaluators.shrinking.lesson import UsersCode
from evaluators.shrinking.workshop import PLAN, Plan, read_plan
from evo.shrinking.request import Limits
from evo.store.directory import RunDirectory

ANEW = "Give another --dir, or start anew with --fresh (in Python, dir= and fresh=True)."


@dataclass(frozen=True)
class ShrinkFiles:
    directory: RunDirectory

    @property
    def prepared(self) -> Path:
        """The graph, the statistics and the samples are here, all or none."""
        return self.directory.path / "shrink"

    def last_training(self, cut: Cut) -> Path:
        name = hashlib.sha256(str(cut).encode()).hexdigest()[:12]
        return self.prepared / f"last-{name}.safetensors"

    @property
    def chosen(self) -> Path:
        """This lists the cuts that get a last training, once the search is over."""
        return self.prepared / "chosen.json"

    @property
    def model(self) -> Path:
        return self.prepared / "model"

    @property
    def has_work(self) -> bool:
        return self.prepared.exists() or self.directory.database.exists()

    def plan(self) -> Plan | None:
        if not (self.prepared / PLAN).exists():
            if self.has_work:
                raise InputError(f"{self.directory.path} holds other work than `shrink`'s. {ANEW}")
            return None
        try:
            return read_plan(self.prepared)
        except ValueError:
            raise InputError(f"{self.prepared / PLAN} is damaged. {ANEW}") from None

    def refuse_another(self, before: Mapping[str, str], now: Mapping[str, str]) -> None:
        """An empty digest says nothing."""
        changed = [
            name for name in now if now[name] and before.get(name, "") not in ("", now[name])
        ]
        if changed:
            raise self.different(changed)

    def different(self, changed: list[str]) -> InputError:
        what = " and ".join(changed)
        return InputError(f"{self.directory.path} holds a different search: {what} changed. {ANEW}")

    def clear_model(self) -> None:
        """Remove the model that an earlier call wrote here, which this one replaces."""
        shutil.rmtree(self.model, ignore_errors=True)


def identity_of(model: nn.Module, limits: Limits, code: UsersCode, seed: int) -> dict[str, str]:
    """Give digests of all but the data, by what a refusal calls them."""
    weights = hashlib.sha256()
    for tensor in model.state_dict().values():
        if isinstance(tensor, torch.Tensor):
            weights.update(
                tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data
            )
    functions = {f"the {name}": digest_of(f) if f else "none" for name, f in vars(code).items()}
    asked = {"the limit": json.dumps(asdict(limits)), "the seed": str(seed)}
    return {"the model": weights.hexdigest()[:16], **asked, **functions}


def default_directory(identity: Mapping[str, str]) -> RunDirectory:
    """The same call finds its earlier work again, and another call does not meet it."""
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
    return RunDirectory.at(Path("runs", f"shrink-{digest[:8]}"))
