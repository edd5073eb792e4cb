"""Keep passwords, keys and tokens out of all that a search stores or shows.

A secret is known by what it is called, by its own shape, or as the value of a key-like variable of
the environment.
"""

import os
import re
import tomllib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from evaluators.errors import InputError

MASK = "<secret>"

_MASKED = re.compile(r"<secret(?::(\w+))?>")
_SHORTEST_SOUGHT = 6
"""A shorter secret is masked only beside its name, as it would turn up in any text."""
_SURE_NAME = re.compile(
    r"(password|passwd|passphrase|secret|apikey|authtoken)$"
    r"|(^|_)(api|access|secret|private|license|licence|account|subscription)_key(_id)?$"
    r"|(^|_)(api|access|auth|bearer|refresh|session|hf|hub|github|gh|gitlab|slack|bot)_token$"
    r"|(^|_)(db|smtp|ftp|mysql|redis|proxy|user)_(pass|pwd)$"
)
# These also name ordinary settings, as in `--sort-key loss` and `--pad-token "[PAD]"`.
_LIKELY_NAME = re.compile(
    r"(^|_)(key|token|pass|pwd|pw|pat|auth|authorization|credentials?|cookie|sig|signature)$"
)
_NO_SECRET = re.compile(
    r"(?i)true|false|none|null|yes|no|\$\{?\w+\}?|\$\(.*|.*\{[\w./*!|:?,-]+\}.*|<.*>|\[.*\]|--.*"
    r"|[\w./~-]+\.(json|ya?ml|toml|txt|pem|key|env|ini|cfg)|[~.]*(/[a-z_.-]+\d?)+/?"
)
_PLAIN = re.compile(r"([A-Z]?[a-z]+\d{0,2}|[A-Z]+|\d{1,5})([-_./ ]([a-z]+\d{0,2}|[A-Z]+|\d{1,5}))*")
_FLAG = re.compile(r"--?[A-Za-z][\w.-]*")
_ASSIGNMENT = re.compile(r"[-+]*([\w.-]+)=(.+)", re.DOTALL)
_VALUE = r"""(?:"(?P<double>[^"\n]+)"|'(?P<single>[^'\n]+)'|(?P<bare>[^\s"'&;]+))"""
_NAMED = (
    re.compile(rf"""(?<![\w.-])(?=(?P<name>[\w.-]{{2,80}})["']?(?:=|: ?){_VALUE})"""),
    re.compile(rf"""(?<![\w.-])(?=(?P<name>--?[\w.-]{{2,80}})(?: +|["'], (?=["'])){_VALUE})"""),
)
_SHAPED = re.compile(
    r"://[^\s/:@]*:([^\s/]+)@"
    r"|://([\w-]{20,})@"
    r"|(?i:\bBearer |Authorization: (?:Basic|Token) )([\w.~+/=-]{8,})"
    r"|(?<![\w-])(?:-u|--user)(?:[ =]|', ')[\w.@-]+:(?![\d/]+(?:[\s']|$))([^\s'\"]+)"
    r"|\bwandb login (?:--\w+ )*(\w{20,})"
    r"|(https://(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/[\w/-]+)"
    r"|\b(hf_[A-Za-z0-9]{30,}|sk-[\w-]{20,}|gh[pousr]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}"
    r"|xox[abprs]-[\w-]{10,}|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{35}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+)"
)
_KEY_NAME = re.compile(
    r"(?i).*\.(pem|key|p12|pfx|ppk|jks|keystore|kdbx|keytab|env)|id_(rsa|dsa|ecdsa|ed25519)(_\w+)?"
    r"|(.*[_.-])?(credentials?|secrets?|passwords?|api[_-]?keys?|service[_-]?account|kubeconfig|netrc)"
    r"([_.-].*)?|(kaggle|auth)\.json|((\w+[_-])?(access|api|auth|hf|wandb)[_-])?(token|key)(\.\w+)?"
)
_CODE = (".py", ".pyc", ".so", ".ipynb", ".r", ".jl", ".js", ".md")
_TEXT = ("", ".json", ".yaml", ".yml", ".toml", ".txt", ".ini", ".cfg", ".conf")
_KEY_TEXT = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY|aws_secret_access_key *=")
_LARGEST_KEY = 20_000


def is_key_like(path: Path, secrets: Collection[str] = ()) -> bool:
    """Whether a file's name or content marks it as a key. Code and large files are never keys."""
    if path.is_dir():
        return path.name.lower() in ("secrets", "credentials") and not any(path.glob("*.py"))
    if not path.is_file() or path.suffix.lower() in _CODE or path.stat().st_size > _LARGEST_KEY:
        return False
    if _KEY_NAME.fullmatch(path.name):
        return True
    text = path.read_bytes() if path.suffix.lower() in _TEXT else b""
    return bool(_KEY_TEXT.search(text)) or any(os.fsencode(secret) in text for secret in secrets)


def is_secret_name(name: str) -> bool:
    words = _snake_case(name)
    return bool(_SURE_NAME.search(words) or _LIKELY_NAME.search(words)) and name != "PWD"


def secrets_in(command: Sequence[str]) -> set[str]:
    return {word[start:end] for word, spans in _in_words(command) for start, end in spans}


def masked(command: Sequence[str], with_sources: bool = False) -> list[str]:
    """Return the command without its secrets, which is the same whatever they are.

    `with_sources` names the variable of the environment that holds each, for `restored`.
    """
    holders = {value: name for name, value in _of_the_environment().items()}
    again = _distinctive(secrets_in(command))
    words = [_cut(w, [*spans, *_occurrences(again, w)], holders) for w, spans in _in_words(command)]
    return words if with_sources else [_MASKED.sub(MASK, word) for word in words]


def restored(command: Sequence[str], config_file: Path | None) -> list[str]:
    """Put a stored command's secrets back, from the config file or the environment."""
    if not any(map(_MASKED.search, command)):
        return list(command)
    if config_file:
        with suppress(OSError, ValueError, KeyError, TypeError):
            written = tomllib.loads(config_file.read_text("utf-8-sig"))["evaluator"]["command"]
            if masked(written) == masked(command):
                return list(written)

    def from_the_environment(mask: re.Match[str]) -> str:
        assigned = re.search(r"(\w+)=$", mask.string[: mask.start()])
        name = mask[1] or (assigned and assigned[1])
        if name and name in os.environ:
            return os.environ[name]
        raise InputError(
            f"the command holds a secret, which the run does not store: {' '.join(masked(command))}"
            f"\n{f'Set ${name}, or go' if name else 'Go'} on as the search began, with "
            "`evoladder run` or evo.search. evo.confirm takes the evaluator too."
        )

    return [_MASKED.sub(from_the_environment, word) for word in command]


def redacted(value: Any, secrets: Collection[str] = ()) -> Any:
    """Return text, or any JSON value, without these secrets and without any that are recognised."""
    if isinstance(value, dict):
        return {name: redacted(item, secrets) for name, item in value.items()}
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = masked(value)
    if isinstance(value, list):
        return [redacted(item, secrets) for item in value]
    if not isinstance(value, str):
        return value
    return _cut(value, [*_recognised_in(value), *_occurrences(_sought(secrets), value)], {})


class Redactor:
    """This masks secrets in a stream, also where one is split between two chunks."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._secrets = sorted(map(os.fsencode, _sought(secrets)), key=len, reverse=True)
        self._starts = {s[:length] for s in self._secrets for length in range(1, len(s))}
        self._held = b""

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    def of(self, chunk: bytes) -> bytes:
        """What could be the start of a secret waits for the next chunk."""
        output = self._held + chunk
        for secret in self._secrets:
            output = output.replace(secret, MASK.encode())
        self._held = max(filter(output.endswith, self._starts), key=len, default=b"")
        return output.removesuffix(self._held)

    def rest(self) -> bytes:
        held, self._held = self._held, b""
        return held


Span = tuple[int, int]


def _in_words(command: Sequence[str]) -> Iterator[tuple[str, list[Span]]]:
    """Yield each word of a command, with the spans of its secrets."""
    known = _distinctive(_sought(()))
    for before, word in zip(["", *command], command, strict=False):
        lead = f"{before} " if _FLAG.fullmatch(before) else ""
        spans = [(start - len(lead), end - len(lead)) for start, end in _recognised_in(lead + word)]
        if lead and is_secret(before, word):
            spans = [(0, len(word))]
        elif (pair := _ASSIGNMENT.fullmatch(word)) and spans and is_secret(*pair.groups()):
            is_shell_line = before.endswith("c") and lead and " " in word
            spans = spans if is_shell_line else [pair.span(2)]
        yield word, [span for span in (*spans, *_occurrences(known, word)) if span[0] >= 0]


def _recognised_in(text: str) -> Iterator[Span]:
    for pattern in _NAMED:
        for match in pattern.finditer(text):
            value = next(kind for kind in ("double", "single", "bare") if match[kind])
            if is_secret(match["name"], match[value]):
                yield match.span(value)
    for match in _SHAPED.finditer(text):
        if match.lastindex and not _NO_SECRET.fullmatch(match[match.lastindex]):
            yield match.span(match.lastindex)


def is_secret(name: str, value: str) -> bool:
    """Whether a value is a secret, to judge by itself and by the name that it is given under."""
    if not is_secret_name(name) or _NO_SECRET.fullmatch(value):
        return False
    if _SURE_NAME.search(_snake_case(name)):
        return True
    is_telling = name.isupper() or name.lstrip("-") in ("token", "pass", "pw")
    is_key_like = not _PLAIN.fullmatch(value) or (len(value) >= 16 and "-" in value)
    return len(value) >= _SHORTEST_SOUGHT and (is_telling or is_key_like)


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[-.]+", "_", name).lower().strip("_")


def _of_the_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if is_secret(name, value)}


def _sought(secrets: Iterable[str]) -> set[str]:
    addresses = [value for value in os.environ.values() if "://" in value]
    every = {*secrets, *_of_the_environment().values()}
    every |= {address[start:end] for address in addresses for start, end in _recognised_in(address)}
    return {secret for secret in every if len(secret) >= _SHORTEST_SOUGHT}


def _distinctive(secrets: Iterable[str]) -> list[str]:
    """Keep the secrets that no command holds by chance, as it might a password like `postgres`."""
    return [s for s in secrets if len(s) >= (16 if _PLAIN.fullmatch(s) else _SHORTEST_SOUGHT)]


def _occurrences(secrets: Iterable[str], text: str) -> Iterator[Span]:
    return (match.span() for secret in secrets for match in re.finditer(re.escape(secret), text))


def _cut(text: str, spans: Iterable[Span], holders: dict[str, str]) -> str:
    masks = [match.span() for match in _MASKED.finditer(text)]
    kept, place = "", 0
    for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
        if any(first <= start < last for first, last in masks):
            continue
        if start >= place:
            holder = holders.get(text[start:end])
            kept += text[place:start] + (f"<secret:{holder}>" if holder else MASK)
        place = max(place, end)
    return kept + text[place:]
