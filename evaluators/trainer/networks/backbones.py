"""Load timm's pretrained networks, from the hub or a folder. timm is slow to import."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evaluators.errors import InputError, did_you_mean
from evaluators.trainer.networks.pretrained import Backbone

_FILE = "model.safetensors"


class Unavailable(InputError):
    """A backbone's weights cannot be had."""


class Backbones:
    """This loads each backbone once, when it is first wanted."""

    def __init__(self, folder: str | None) -> None:
        self._folder = None if folder is None else Path(folder).expanduser().absolute()
        if self._folder and not self._folder.is_dir():
            raise InputError(f"weights: there is no folder {self._folder}")
        self._hub_is_down = False

    def __getitem__(self, name: str) -> Backbone:
        file = self._file(name)
        return _loaded(name, file, file.stat().st_mtime_ns)

    def missing(self, names: Sequence[str]) -> dict[str, str]:
        """Load those backbones, and return the reason for each that cannot be had."""
        found = {}
        for name in names:
            try:
                self[name]
            except Unavailable as problem:
                found[name] = str(problem)
        return found

    def _file(self, name: str) -> Path:
        card = _card(name)
        return self._in_folder(name, self._folder) if self._folder else self._on_hub(card)

    @staticmethod
    def _in_folder(name: str, folder: Path) -> Path:
        for file in (folder / f"{name}.safetensors", folder / name / _FILE):
            if file.is_file():
                return file
        raise Unavailable(f"{folder} has neither {name}.safetensors nor {name}/{_FILE}")

    def _on_hub(self, card: Any) -> Path:
        import huggingface_hub
        from huggingface_hub.errors import HfHubHTTPError

        repository = card.hf_hub_id
        if not repository:
            raise Unavailable("timm has no weights for it on the hub")
        if isinstance(cached := huggingface_hub.try_to_load_from_cache(repository, _FILE), str):
            return Path(cached)
        if self._hub_is_down:
            raise Unavailable("the hub cannot be reached")
        try:
            # Unlike the download, this does not spend half a minute on trying again.
            huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(repository, _FILE))
            return Path(huggingface_hub.hf_hub_download(repository, _FILE))
        except HfHubHTTPError as error:
            raise Unavailable(f"the hub answered {error.response.status_code}") from None
        except Exception as error:  # the hub's client lets those of its HTTP library through
            self._hub_is_down = True
            raise Unavailable(f"the hub cannot be reached: {_first_line(error)}") from None


def _card(name: str) -> Any:
    import timm

    try:
        return timm.get_pretrained_cfg(name, allow_unregistered=False)
    except RuntimeError:
        hint = did_you_mean(name, timm.list_pretrained())
        raise InputError(f"timm has no backbone called {name!r}.{hint}") from None


@functools.cache
def _loaded(name: str, file: Path, written: int) -> Backbone:
    """Load a backbone. `written` keeps the cache from giving a replaced file's weights."""
    import timm

    source = {"file": str(file), "custom_load": False}
    try:
        network = timm.create_model(name, True, pretrained_cfg_overlay=source, num_classes=0)
    except Exception as error:
        raise Unavailable(f"{file} cannot be loaded: {_first_line(error)}") from None
    if not hasattr(network, "prune_intermediate_layers"):
        raise InputError(f"timm cannot cut {name} into stages: choose another backbone")
    return Backbone(network.eval())


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).partition("\n")[0][:160]
