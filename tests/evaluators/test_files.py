import os
import stat

import pytest

from evaluators.files import whole_file, whole_folder


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_file_is_replaced_only_by_a_finished_draft(tmp_path):
    path = tmp_path / ("n" * 255)
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), whole_file(path) as draft:
        draft.write_text("ha")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    with whole_file(path) as draft:
        draft.write_text("new")
        assert path.read_text() == "old"
    assert (path.read_text(), names_in(tmp_path)) == ("new", [path.name])


def test_a_replaced_file_keeps_its_permissions_and_its_links(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "file").chmod(0o640)
    (tmp_path / "link").symlink_to("file")
    with whole_file(tmp_path / "link") as draft:
        draft.write_text("new")
    assert (tmp_path / "link").is_symlink()
    assert ((tmp_path / "file").read_text(), mode_of(tmp_path / "file")) == ("new", 0o640)


def test_a_new_file_has_the_usual_permissions_unless_it_is_private(tmp_path):
    (tmp_path / "usual").touch()
    with whole_file(tmp_path / "open"), whole_file(tmp_path / "private", private=True) as draft:
        assert mode_of(draft) == 0o600
    assert mode_of(tmp_path / "open") == mode_of(tmp_path / "usual")
    assert mode_of(tmp_path / "private") == 0o600


def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="Not a regular file"), whole_file(tmp_path / "pipe"):
        pass
    assert (tmp_path / "pipe").is_fifo()


def test_a_new_folder_appears_only_when_it_is_finished(tmp_path):
    folder = tmp_path / "models" / "best"
    with pytest.raises(KeyboardInterrupt), whole_folder(folder) as draft:
        (draft / "a").touch()
        raise KeyboardInterrupt
    assert names_in(folder.parent) == []
    with whole_folder(folder) as draft:
        (draft / "a").touch()
        assert not folder.exists()
    assert (names_in(folder.parent), names_in(folder)) == (["best"], ["a"])
    assert mode_of(folder) == mode_of(folder.parent)


def test_a_folder_that_exists_gains_all_entries_or_none(tmp_path):
    (tmp_path / "b").write_text("theirs")
    with pytest.raises(FileExistsError), whole_folder(tmp_path) as draft:
        (draft / "a").mkdir()
        (draft / "b").touch()
    assert (names_in(tmp_path), (tmp_path / "b").read_text()) == (["b"], "theirs")
    with whole_folder(tmp_path) as draft:
        (draft / "a").mkdir()
    assert names_in(tmp_path) == ["a", "b"]
