"""The errors that name a user's mistake."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A config, file or argument cannot be used. The message names the cause and the remedy."""


class ContractError(Exception):
    """An evaluator broke the Job contract. It fails that one job."""


class Diverged(ContractError):
    """The search metric is NaN or infinite. It is the candidate's doing, and no mistake of code."""


class InfinitelyBad(Diverged):
    """The search metric is infinite on the bad side, as for genes that do not go together."""


class SetupError(ContractError):
    """The evaluator does not fit the search's settings. It stops the search, and blames no job."""


class Pruned(ContractError):
    """An Optuna objective gave its trial up unasked, as for genes that do not go together."""


class ScriptFailed(ContractError):
    """A command ended badly. The message ends with its last output, which may say why."""


class Killed(ScriptFailed):
    """A signal ended a command. Like a worker's death, it is tried again before it is blamed."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing where no known name is close."""
    close = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""
