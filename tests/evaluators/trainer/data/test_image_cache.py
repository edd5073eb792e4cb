"""Workers share one mapped copy of the images."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from image_files import LABELS, PIXELS, load, write_folder
from PIL import Image

from evaluators.errors import InputError
from evaluators.trainer.data import cache, npz, pictures
from evaluators.trainer.data.splits import describe


@pytest.fixture
def cached(tmp_path, monkeypatch):
    """`load`, where even small data goes to a file."""

    def cached(data, **settings):
        with monkeypatch.context() as patch:
            for module in (cache, npz):
                patch.setattr(module, "IN_MEMORY_BYTES", 0)
            return load(data, **{"data_dir": str(tmp_path / "cache"), **settings})

    cached.entries = lambda: list(tmp_path.glob("cache/resized/*.pixels"))
    return cached


@pytest.fixture
def photos(tmp_path):
    return write_folder(tmp_path / "photos")


def test_each_source_gives_what_it_does_in_memory_and_is_written_once(tmp_path, photos, cached):
    arrays = np.asfortranarray(PIXELS.transpose(0, 3, 1, 2))
    np.savez_compressed(tmp_path / "a.npz", x_train=arrays, y_train=LABELS)
    sources = [photos, tmp_path / "a.npz", lambda: list(zip(PIXELS, LABELS, strict=True))]
    for data in sources:
        assert isinstance(cached(data).train.stored.base, np.memmap)
    files = {file.stat().st_ino for file in cached.entries()}
    assert [cached(data).digest for data in sources] == [load(data).digest for data in sources]
    assert {file.stat().st_ino for file in cached.entries()} == files
    assert len(files) == 3


def test_workers_that_start_together_decode_once(tmp_path, photos, monkeypatch):
    decoded, decode = [], pictures.decode
    monkeypatch.setattr(pictures, "decode", lambda f, bits: decoded.append(f) or decode(f, bits))
    monkeypatch.setattr(cache, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr("evaluators.trainer.data.folders._DECODED_AT_ONCE", 1)
    with ThreadPoolExecutor(4) as pool:
        loaded = list(pool.map(lambda _: load(photos, data_dir=str(tmp_path)), range(4)))
    assert len({data.digest for data in loaded}) == 1
    assert len(decoded) <= 12 + 3  # each looks at one image, for its size


def test_an_edit_that_keeps_the_files_time_replaces_the_entry(photos, cached):
    before, file = cached(photos), photos / "red" / "2.png"
    pixels, about = before.train.read(), file.stat()
    Image.fromarray(PIXELS[5]).save(file)
    os.utime(file, ns=(about.st_atime_ns, about.st_mtime_ns))
    assert cached(photos).digest == load(photos).digest != before.digest
    assert len(cached.entries()) == 1
    assert np.array_equal(before.train.read(), pixels)


def test_a_dataset_that_changes_further_on_is_read_anew(cached):
    items = list(zip(PIXELS, LABELS, strict=True))
    cached(lambda: items)
    items[50] = (PIXELS[0], 1)
    assert cached(lambda: items).digest == load(lambda: items).digest


@pytest.mark.parametrize("kept", [0, 5, 2000, -3])
def test_an_entry_that_is_cut_short_is_written_anew(photos, cached, kept):
    digest, (file,) = cached(photos).digest, cached.entries()
    file.write_bytes(file.read_bytes()[:kept])
    assert cached(photos).digest == digest


def test_what_one_search_skipped_another_refuses(photos, cached):
    (photos / "red" / "bad.png").touch()
    assert "bad.png" in describe(cached(photos, skip_unreadable=True))
    with pytest.raises(InputError, match=r"bad\.png"):
        cached(photos)


def test_without_a_writable_folder_each_worker_has_a_copy(photos, cached):
    data = cached(photos, data_dir=str(photos / "red" / "2.png"))
    assert data.digest == load(photos).digest
    assert "Each worker keeps its own copy" in describe(data)


def test_data_too_large_for_the_disk_is_refused_at_the_first_image(photos, cached, monkeypatch):
    usage = shutil.disk_usage(photos)._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(InputError, match="lower `image_size`"):
        cached(photos)


def test_only_their_owner_can_read_the_entries(tmp_path, photos, cached):
    (folder := tmp_path / "cache" / "resized").mkdir(0o755, parents=True)
    cached(photos)
    assert cached.entries()
    assert not any(path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir()))


def test_entries_unused_for_a_month_are_swept(photos, cached):
    cached(photos)
    (old,) = cached.entries()
    os.utime(old, (0, 0))
    cached(photos, image_size=4)
    assert not old.exists()


def test_a_killed_workers_draft_goes_when_the_entry_is_written(photos, cached):
    cached(photos)
    (entry,) = cached.entries()
    draft = entry.rename(entry.with_name(f".{entry.name}.0123abcd.partial"))
    cached(photos)
    assert entry.exists() and not draft.exists()
