"""The user's own loss and metrics, checked before any job relies on them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from torch import Tensor

from evaluators.errors import ContractError, InputError
from evaluators.job import as_number
from evaluators.references import Function, resolve, short_name


class OwnLoss:
    def __init__(self, reference: str | Function) -> None:
        self._name, self._function = short_name(reference), resolve(reference)

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if hasattr(self._function, "to"):  # a module, which may hold weights
            self._function.to(outputs.device)
        loss = self._function(outputs, targets)
        if not isinstance(loss, Tensor):
            raise ContractError(f"a loss must return a tensor, not {loss!r:.80}")
        return loss.mean()

    def try_on(self, outputs: Tensor, targets: Tensor) -> None:
        with _trying(f"loss: {self._name}", outputs, targets):
            if not self(outputs.clone().requires_grad_(), targets.clone()).requires_grad:
                raise ContractError("it has no gradient: compute it with torch, from the outputs")


class OwnMetrics:
    """A bare number takes the function's name."""

    def __init__(self, reference: str | Function) -> None:
        self._name, self._function = short_name(reference), resolve(reference)
        self.names: Sequence[str] = ()

    def __call__(self, outputs: Tensor, targets: Tensor) -> dict[str, float]:
        given = self._function(outputs.to("cpu", copy=True), targets.to("cpu", copy=True))
        named = given if isinstance(given, Mapping) else {self._name: given}
        return {str(k).removeprefix("val_"): as_number(k, value) for k, value in named.items()}

    def try_on(self, outputs: Tensor, targets: Tensor, taken: Collection[str]) -> None:
        with _trying(f"metrics: {self._name}", outputs, targets):
            self.names = list(self(outputs, targets))
        for name in self.names:
            if name in taken:
                raise InputError(f"metrics: the trainer has a {name!r} of its own. Rename yours.")


@contextmanager
def _trying(who: str, outputs: Tensor, targets: Tensor) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = error if isinstance(error, ContractError) else f"{type(error).__name__}: {error}"
        raise InputError(
            f"{who} fails on outputs of shape {tuple(outputs.shape)} and {targets.dtype} targets "
            f"of shape {tuple(targets.shape)}: {cause}"
        ) from error
