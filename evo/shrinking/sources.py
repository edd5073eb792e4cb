"""Open what the user has named: a model, and its data as batches."""

import copy
import json
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.data import Dataset

from evaluators.errors import InputError
from evaluators.settings import resolve
from evaluators.shrinking.graph import GRAPH_FILE
from evaluators.shrinking.module import GraphModel
from evaluators.trainer.export import CLASSES, PROGRAM
from evaluators.trainer.export.prediction import INSIDE_THE_PROGRAM, Predictor
from evo.shrinking.files_as_batches import Expectations, batches_of_files
from evo.shrinking.texts import batches_of_texts

_CONFIG, _PROCESSOR = "config.json", "preprocessor_config.json"
_BESIDE_WEIGHTS = ("tokenizer*", "vocab.*", "merges.txt", "special_tokens_map.json", _PROCESSOR)


@dataclass(frozen=True)
class Companions:
    """These go with a model, so that its folder is used as the original's was."""

    files: Mapping[str, bytes] = field(default_factory=dict)
    inside: Mapping[str, str] = field(default_factory=dict)
    """These go inside the program."""


@dataclass
class Source:
    model: nn.Module
    """This is a copy of the user's, on the CPU and in evaluation mode."""
    device: torch.device
    """The user's own lies here."""
    companions: Companions = field(default_factory=Companions)
    expects: Expectations = field(default_factory=Expectations)
    folder: Path | None = None
    """A model of Hugging Face's came from here."""
    data: dict[str, Any] = field(default_factory=dict)
    """Each part that there is has its batches here."""
    has_own_test: bool = False
    """This says whether the test samples are the user's choice, and not set aside by us."""
    remarks: list[str] = field(default_factory=list)


def open_source(
    model: object, parts: Mapping[str, object], keys: Mapping[str, Any], say: Callable[[str], None]
) -> Source:
    """Open a model with its data. `keys` are settings of the data, as `fit` has them."""
    source = _model(model)
    given = {name: _called(data) for name, data in parts.items() if data is not None}
    source.has_own_test = "test" in given
    if "train" not in given:
        raise InputError("give some data: a DataLoader, a list of batches, or a path")
    files = {name: data for name, data in given.items() if isinstance(data, str | os.PathLike)}
    if files and _is_a_table(files.get("train")) and source.folder and not source.expects.size:
        if unknown := keys.keys() - {"target"}:
            raise InputError(f"`{min(unknown)}` has no effect on a CSV of texts: leave it out")
        for name, file in files.items():
            given[name], remarks = batches_of_texts(
                Path(file), source.folder, source.model, keys.get("target")
            )
            source.remarks += [r for r in remarks if r not in source.remarks]
    elif files and hasattr(getattr(source.model, "config", None), "vocab_size"):
        raise InputError(
            "a model of texts takes batches, or a CSV if it is given as a folder with its "
            "tokenizer. Save both there with save_pretrained."
        )
    elif files:
        if files.keys() != {"train"}:
            raise InputError(
                "with files as the data, put the held-out ones in its folders `val` and `test`"
            )
        split, has_test = batches_of_files(files["train"], keys, source.model, source.expects, say)
        source.has_own_test |= has_test
        given = split | {name: data for name, data in given.items() if name not in files}
    elif keys:
        raise InputError(f"`{min(keys)}` is for files, and batches reach the model as they are")
    source.data = {name: given[name] for name in sorted(given, key="train".__ne__)}
    return source


def _is_a_table(data: object) -> bool:
    return str(data).lower().removesuffix(".gz").endswith((".csv", ".tsv"))


def _is_a_reference(given: object) -> bool:
    text = os.fspath(given) if isinstance(given, str | os.PathLike) else ""
    return ":" in text and text.rpartition(":")[2].isidentifier() and not os.path.exists(text)


def _called(data: Any) -> Any:
    is_a_function = callable(data) and not isinstance(data, Dataset | Iterator)
    return (
        resolve(data if callable(data) else os.fspath(data))()
        if is_a_function or _is_a_reference(data)
        else data
    )


def _model(given: Any) -> Source:
    if isinstance(given, str | os.PathLike) and not _is_a_reference(given):
        return _in_folder(Path(given).expanduser())
    model = given if isinstance(given, nn.Module) else _called(given)
    if not isinstance(model, nn.Module):
        raise InputError(
            "the model must be an nn.Module, a function that returns one, or a folder from "
            f"Hugging Face or `evoladder fit`, not {model!r:.60}"
        )
    tensors = [*model.parameters(), *model.buffers()]
    if other := {t.dtype for t in model.parameters() if t.is_floating_point()} - {torch.float32}:
        raise InputError(f"the model has weights in {other.pop()}: give it as model.float()")
    try:
        own = copy.deepcopy(_unwrapped(model)).cpu().eval()
    except Exception as error:
        raise InputError(f"the model cannot be copied, and must stay unchanged: {error}") from error
    own.zero_grad()
    own = own.prepare() if isinstance(own, GraphModel) else own
    device = tensors[0].device if tensors else torch.device("cpu")
    return Source(own, device, expects=Expectations.of_module(own))


def _unwrapped(model: nn.Module) -> nn.Module:
    """The wrappers of `torch.compile` and of parallel training are no part of the network."""
    model = getattr(model, "_orig_mod", model)
    is_parallel = isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel)
    return _unwrapped(model.module) if is_parallel else model  # type: ignore[arg-type]


def _in_folder(folder: Path) -> Source:
    cpu = torch.device("cpu")
    if (folder / CLASSES).is_file() and (folder / PROGRAM).is_file():
        predictor = Predictor(folder)
        inside = {INSIDE_THE_PROGRAM: predictor.record.model_dump_json()}
        companions = Companions({CLASSES: (folder / CLASSES).read_bytes()}, inside)
        return Source(predictor.model, cpu, companions, Expectations.of_fit(predictor))
    if (folder / GRAPH_FILE).is_file():
        return Source(load_shrunk(folder), cpu)
    if not (folder / _CONFIG).is_file():
        raise InputError(
            f"{folder} is no folder with a {_CONFIG} from Hugging Face, or a {PROGRAM} from `fit`. "
            "Name any other model as model.py:function, which returns it with its weights."
        )
    model = _of_hugging_face(folder)
    files = {file.name: file.read_bytes() for name in _BESIDE_WEIGHTS for file in folder.glob(name)}
    names = [model.config.id2label[at] for at in range(model.config.num_labels)]
    files["labels.json"] = json.dumps(names).encode()
    processor = json.loads(files.get(_PROCESSOR, b"{}"))
    return Source(model, cpu, Companions(files), Expectations.of_module(model, processor), folder)


def _of_hugging_face(folder: Path) -> Any:
    """No code and no pickle of the folder's is run."""
    try:
        import transformers
    except ImportError:
        raise InputError(f"{folder} needs Transformers: pip install transformers") from None
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        kind = getattr(transformers, (config.architectures or ["AutoModel"])[0])
        if not (kind is transformers.AutoModel or issubclass(kind, transformers.PreTrainedModel)):
            raise ValueError(f"{kind.__name__} is no model")
        transformers.utils.logging.disable_progress_bar()
        model, notes = kind.from_pretrained(
            folder, use_safetensors=True, dtype=torch.float32, output_loading_info=True
        )
    except Exception as error:
        raise InputError(
            f"the model in {folder} cannot be loaded from safetensors: {error!s:.300}\nIf it needs "
            "its own code or a pickle, load it yourself in model.py:function."
        ) from error
    if missing := sorted(notes["missing_keys"]):
        raise InputError(f"{folder} lacks the weights {missing[0]}, so the model is not trained")
    return model.eval()


def load_shrunk(folder: Path) -> GraphModel:
    try:
        return GraphModel.load(folder).prepare()
    except Exception as error:
        raise InputError(
            f"{folder} holds no model of `shrink`'s that loads: {error!s:.300}"
        ) from error
