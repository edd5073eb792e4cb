"""Read a search's TOML file."""

import re
import tomllib
from dataclasses import replace
from pathlib import Path

from evaluators.errors import InputError
from evo.config.config import SearchConfig, parse_config

DEFAULT_SEARCH = Path(__file__).with_name("default.toml")
MOST_BYTES = 5_000_000


def read_config(path: Path, is_asked: bool = False) -> SearchConfig:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(
                f"{path} is over {MOST_BYTES:,} bytes, too large for a search's config"
            )
        text = path.read_text(encoding="utf-8-sig")
        data = tomllib.loads(text)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}{_line_of(error, text)}") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply for a search's config") from None
    config = parse_config(data, path.absolute().parent, str(path), is_asked)
    return replace(config, file=path.absolute())


def _line_of(error: tomllib.TOMLDecodeError, text: str) -> str:
    """The offending line, in a form that shows invisible characters."""
    number = re.search(r"at line (\d+)", str(error))
    lines = text.split("\n")
    return f"\n  {lines[int(number[1]) - 1][:120]!a}" if number else ""
