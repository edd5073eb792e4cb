"""Keep the symbolic links in a folder working once it is moved, as a checkpoint's draft is."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path


def links_in(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        yield from filter(Path.is_symlink, (Path(parent, name) for name in (*folders, *files)))


def target_of(link: Path) -> Path:
    """Return where a link leads in one step, which may be to another link."""
    target = link.parent / link.readlink()
    if target.name == "..":
        return target.resolve()
    return Path(os.path.realpath(target.parent), target.name)


def make_portable(folder: Path, moved: Callable[[Path], Path] = Path) -> None:
    """Make links within the folder relative, and those that lead out of it absolute.

    `moved` says where a target is to be found from now on.
    """
    links = list(links_in(folder))
    if not links:
        return
    folder = folder.resolve()
    for link, target in [(link, moved(target_of(link))) for link in links]:
        link.unlink()
        is_within = target.is_relative_to(folder)
        link.symlink_to(os.path.relpath(target, link.parent.resolve()) if is_within else target)
