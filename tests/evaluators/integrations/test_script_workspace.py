import pytest

from evaluators.errors import SetupError
from evaluators.integrations.scripts import workspace
from evaluators.integrations.scripts.workspace import Workspace


@pytest.fixture
def project(tmp_path):
    (project := tmp_path / "home" / "project").mkdir(parents=True)
    (project / "config.yaml").write_text("lr: 1")
    return project


def new_folder(project, name):
    (folder := project.parents[1] / "drafts" / name).mkdir(parents=True)
    return folder


def test_all_that_a_script_wrote_is_kept_and_nothing_else(project):
    own, out = Workspace(project, new_folder(project, "job")), new_folder(project, "out")
    (out / "model").write_text("in out")
    (own.folder / "model").write_text("in cwd")
    (own.folder / ".." / "results").write_text("above")
    (own.folder / "best").symlink_to(own.folder / "model")
    (own.folder / "used").symlink_to("config.yaml")
    own.move_what_was_written(out)
    out = out.rename(project.parent / "checkpoint")
    kept = {p.name: p.read_text() for p in out.glob("*/**/*") if p.is_file()}
    assert kept == {"model": "in cwd", "best": "in cwd", "used": "lr: 1", "results": "above"}
    assert (out / "model").read_text() == "in out"
    assert [path.name for path in project.iterdir()] == ["config.yaml"]


def test_a_download_is_shared_once_two_candidates_have_made_it(project):
    written_before = {}
    for key in "ab":
        assert not (project / "data").exists()
        own = Workspace(project, new_folder(project, key))
        (own.folder / "data").mkdir()
        (own.folder / "data" / "images").write_bytes(bytes(10**6))
        (own.folder / "weights").write_text(key * 10**6)
        (own.folder / "done").touch()
        own.share_what_recurs(written_before, key)
    assert sorted(path.name for path in project.rglob("*")) == ["config.yaml", "data", "images"]


def test_a_folder_of_many_old_outputs_is_not_shared(project):
    (project / "outputs").mkdir()
    for number in range(520):
        (project / "outputs" / str(number)).touch()
    own = Workspace(project, new_folder(project, "job"))
    (own.folder / "outputs" / "model").touch()
    assert (own.folder / "outputs" / "519").exists()
    assert not (project / "outputs" / "model").exists()


def test_writing_a_file_too_large_to_copy_stops_the_search(project, monkeypatch):
    monkeypatch.setattr(workspace, "MOST_BYTES_COPIED", 10)
    (project / "model.pt").write_text("large weights")
    own = Workspace(project, new_folder(project, "job"))
    (own.folder / "config.yaml").write_text("changed")
    own.refuse_shared_writes()
    (own.folder / "model.pt").write_text("others")
    with pytest.raises(SetupError, match=r"model\.pt changed"):
        own.refuse_shared_writes()


def test_no_key_is_copied(project):
    (project / "search.toml").write_text("command = ['--token', 'c1e9b77a']")
    (project / ".env").touch()
    own = Workspace(project, new_folder(project, "job"), {"c1e9b77a"})
    assert [path.name for path in own.folder.iterdir() if not path.is_symlink()] == ["config.yaml"]


def test_a_linked_folder_is_the_jobs_own_too(project, tmp_path):
    (tmp_path / "scratch").mkdir()
    (project / "saved").symlink_to(tmp_path / "scratch")
    (project / "loop").symlink_to(".")
    own, out = Workspace(project, new_folder(project, "job")), new_folder(project, "out")
    (own.folder / "saved" / "model").write_text((own.folder / "loop/loop/config.yaml").read_text())
    own.move_what_was_written(out)
    assert (out / "saved" / "model").read_text() == "lr: 1"
    assert not any((tmp_path / "scratch").iterdir())
