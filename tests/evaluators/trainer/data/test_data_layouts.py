"""Data as people lay it out reads as the tidy data does, and the account says so."""

import struct
import zlib

import numpy as np
import pytest
from image_files import LABELS, NAMES, PIXELS, load, write_folder, write_scans
from PIL import Image
from torch.utils.data import ConcatDataset, Subset
from torchvision.datasets import ImageFolder

from evaluators.errors import InputError
from evaluators.trainer.data.splits import describe


def write_parts(root, train="train", val="val", test="test"):
    for part, start, count in ((train, 0, 12), (val, 12, 6), (test, 18, 3)):
        write_folder(root / part, count, start=start)
    return root


@pytest.fixture(scope="module")
def tidy(tmp_path_factory):
    return load(write_parts(tmp_path_factory.mktemp("tidy")))


class TestParts:
    @pytest.mark.parametrize(
        "parts",
        [
            ("seg_train/seg_train", "seg_val/seg_val", "seg_test/seg_test"),
            ("Training Set", "Validation Set", "Testing Set"),
            ("train2017", "val2017", "test2017"),
            ("TrainImages", "DevImages", "TestImages"),
            ("archive/pets/train", "archive/pets/valid", "archive/pets/test"),
            ("train/images", "val/images", "test/images"),
            ("1-train", "2-eval", "3-holdout"),
            ("TRAINSET", "VALSET", "TESTSET"),
        ],
    )
    def test_however_they_are_spelt(self, tmp_path, tidy, parts):
        data = load(write_parts(tmp_path, *parts))
        assert (data.digest, data.source.classes, len(data.load_test())) == (tidy.digest, NAMES, 3)

    def test_each_class_may_hold_its_parts(self, tmp_path, tidy):
        for part, start, count in (("train", 0, 12), ("val", 12, 6)):
            write_folder(tmp_path, count, [f"{name}/{part}" for name in NAMES], start)
        assert load(tmp_path).digest == tidy.digest

    def test_the_training_classes_may_stand_beside_the_other_parts(self, tmp_path, tidy):
        write_folder(write_parts(tmp_path, train="."), 3, ["Unlabeled"] * 3)
        data = load(tmp_path)
        assert (data.digest, len(data.load_test())) == (tidy.digest, 3)

    @pytest.mark.parametrize("name", ["trainval", "train_val"])
    def test_training_and_validation_may_come_together(self, tmp_path, name):
        for part, start in ((name, 0), ("test", 12)):
            write_folder(tmp_path / part, start=start)
        assert load(tmp_path).digest == load(tmp_path / name).digest

    def test_numbers_match_however_they_are_padded(self, tmp_path):
        write_folder(tmp_path / "train", names=["0", "10", "2"])
        write_folder(tmp_path / "val", 3, ["000", "002", "010"], start=12)
        assert load(tmp_path).validation.targets.tolist() == [0, 2, 1]

    def test_classes_are_matched_by_name(self, tmp_path):
        write_folder(tmp_path / "train", names=["blue jay", "crow", "red kite"])
        write_folder(tmp_path / "val", 3, [None, "Crow", "Red_Kite"], start=12)
        data = load(tmp_path)
        assert data.validation.targets.tolist() == [1, 2]
        assert "no image to validate on of blue jay" in describe(data)

    @pytest.mark.parametrize("folder", ["test", "test/unknown", "seg_pred", "unlabeled/a", "val"])
    def test_a_part_without_labels_is_left_out_and_named(self, tmp_path, folder):
        alone = load(write_folder(tmp_path / "train"))
        write_folder(tmp_path, 3, [folder] * 3)
        data = load(tmp_path)
        assert (data.digest, data.load_test()) == (alone.digest, None)
        assert f"Left out {tmp_path / folder.split('/')[0]}: " in describe(data)

    @pytest.mark.parametrize(
        "names", [["freight_train", "test_tube", "van"], ["dev", "ops", "train"]]
    )
    def test_classes_may_sound_like_parts(self, tmp_path, names):
        assert load(write_folder(tmp_path, names=names)).source.classes == names

    @pytest.mark.parametrize(
        ("folders", "message"),
        [
            (["train/a", "train/b", "val/a", "val/c"], "class 'c', which the training data lacks"),
            (["train/a", "train/b", "val/a", "valid/a"], "could each be the val set"),
            (["train", "test"], "none has class folders"),
            (["val/a", "val/b", "test/a", "test/b"], "none has class folders to train on"),
        ],
    )
    def test_what_is_ambiguous_is_refused(self, tmp_path, folders, message):
        for folder in folders:
            write_folder(tmp_path, 3, [folder] * 3)
        with pytest.raises(InputError, match=message):
            load(tmp_path)

    def test_outer_folders_with_the_same_inner_ones_must_be_meant(self, tmp_path):
        for site, start in (("leeds", 0), ("york", 12)):
            write_folder(tmp_path / site, start=start)
        with pytest.raises(InputError, match="leeds, york, though each holds folders called blue"):
            load(tmp_path)
        assert load(tmp_path, accept="folders", groups=False).source.classes == ["leeds", "york"]

    def test_each_class_may_hold_the_same_batches(self, tmp_path):
        for batch, start in (("2023-05", 0), ("batch2", 12)):
            write_folder(tmp_path, 12, [f"{name}/{batch}" for name in NAMES], start)
        assert load(tmp_path).source.classes == NAMES

    def test_a_class_that_is_called_test_must_be_meant(self, tmp_path):
        write_folder(tmp_path, names=["cat", "dog", "test"])
        with pytest.raises(InputError, match="named like a part"):
            load(tmp_path)
        assert load(tmp_path, accept="folders").source.classes == ["cat", "dog", "test"]
        assert load(tmp_path, ignore_classes="test").source.classes == ["cat", "dog"]

    def test_a_class_whose_format_is_not_read_is_not_lost_unasked(self, tmp_path):
        (write_folder(tmp_path) / "green").mkdir()
        for name in ("green/1.dcm", "green/2.dcm", *(f"red/{row}.dng" for row in (2, 5, 8))):
            (tmp_path / name).touch()
        with pytest.raises(InputError, match=r"2 files have a format that is not read.*1\.dcm"):
            load(tmp_path)
        assert load(tmp_path, skip_unreadable=True).source.classes == NAMES


class TestLinks:
    def test_they_are_followed_at_any_depth(self, tmp_path):
        plain = load(store := write_folder(tmp_path / "store"))
        for name in NAMES:
            (tmp_path / "view" / name).mkdir(parents=True)
            (tmp_path / "view" / name / "batch").symlink_to(store / name)
        assert load(tmp_path / "view").digest == plain.digest

    def test_a_loop_a_second_way_in_and_a_broken_link_add_nothing(self, tmp_path):
        plain = load(write_folder(tmp_path, names=["a/1", "b/1", "c/1"]))
        (tmp_path / "a" / "up").symlink_to(tmp_path)
        (tmp_path / "b" / "latest").symlink_to("1")
        (tmp_path / "d").symlink_to("gone")
        data = load(tmp_path)
        assert data.digest == plain.digest
        assert "1 link back to an outer folder: a/up" in describe(data)
        assert "1 broken link: d" in describe(data)

    def test_a_class_that_is_a_link_to_another_is_refused(self, tmp_path):
        (write_folder(tmp_path) / "rouge").symlink_to("red")
        with pytest.raises(InputError, match="8 images are copies with different labels"):
            load(tmp_path)

    def test_validating_on_training_images_is_refused(self, tmp_path):
        (tmp_path / "val").symlink_to(write_folder(tmp_path / "train"))
        with pytest.raises(InputError, match=r"12 images of .* with a copy in"):
            load(tmp_path)


class TestSixteenBits:
    @pytest.mark.parametrize(("suffix", "dtype"), [("png", "<u2"), ("tif", ">u2"), ("pgm", "<u2")])
    def test_a_narrow_band_keeps_every_level(self, tmp_path, suffix, dtype):
        data = load(write_scans(tmp_path, suffix=suffix, dtype=dtype), image_size=8)
        first = data.load_everything().read()[0, ..., 0]
        assert np.array_equal(np.rint(first * 65535), 1060 + PIXELS[0, ..., 0].astype(int) // 16)
        assert "keep their depth" in describe(data)

    def test_the_whole_range_is_cut_to_bytes_unless_asked(self, tmp_path):
        for row in range(10):
            (folder := tmp_path / NAMES[LABELS[row]]).mkdir(exist_ok=True)
            Image.fromarray(PIXELS[row, ..., 0].astype("<u2") * 300).save(folder / f"{row}.png")
        assert "cut to 8 bits" in describe(load(tmp_path))
        assert load(tmp_path, bit_depth=16).train.stored.dtype == np.float32

    def test_narrow_bands_that_lie_far_apart_keep_their_levels(self, tmp_path):
        assert load(write_scans(tmp_path, (1000, 60000))).train.stored.dtype == np.float32

    def test_colour_keeps_its_low_bytes(self, tmp_path):
        pixels = (1000 + PIXELS[0].astype(int)).astype(">u2")
        chunks = {
            b"IHDR": struct.pack(">IIBBBBB", 8, 8, 16, 2, 0, 0, 0),
            b"IDAT": zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels)),
            b"IEND": b"",
        }
        png = b"\x89PNG\r\n\x1a\n" + b"".join(
            len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)
            for kind, body in chunks.items()
        )
        for name in ("a/1", "a/2", "b/1", "b/2"):
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / f"{name}.png").write_bytes(png)
        Image.fromarray(PIXELS[0]).save(tmp_path / "b" / "3.png")
        Image.fromarray(PIXELS[1]).save(tmp_path / "b" / "4.png")
        read = load(tmp_path, image_size=8, accept="copies").train.read()
        assert np.array_equal(np.rint(read[0] * 65535), pixels)

    def test_torchvisions_clipping_is_refused(self, tmp_path):
        write_scans(tmp_path)
        with pytest.raises(InputError, match="torchvision's loader clips"):
            load(lambda: ImageFolder(tmp_path))
        with pytest.raises(InputError, match="all the same as they are read"):
            load(lambda: ImageFolder(tmp_path), accept="loader")

    def test_a_datasets_dark_first_image_is_not_taken_for_bytes(self):
        images = PIXELS[:12].astype(np.uint16) * (1 + 9 * LABELS[:12, None, None, None])
        data = load(lambda: list(zip(images, LABELS, strict=False)))
        assert np.array_equal(data.load_everything().read(), images)


class TestUnreadable:
    @pytest.mark.parametrize("given", [str, lambda root: lambda: ImageFolder(root)])
    def test_on_request_it_is_as_if_they_were_not_there(self, tmp_path, given):
        without = load(given(write_folder(tmp_path)))
        (tmp_path / "blue" / "0-empty.png").touch()
        (tmp_path / "red" / "cut.png").write_bytes((tmp_path / "red" / "2.png").read_bytes()[:80])
        with pytest.raises(InputError, match="skip_unreadable = true"):
            load(given(tmp_path))
        data = load(given(tmp_path), skip_unreadable=True)
        assert data.digest == without.digest
        assert "Left out 2 unreadable images" in describe(data)


class TestDatasets:
    def test_each_image_folder_has_numbers_of_its_own(self, tmp_path):
        both = ConcatDataset(
            ImageFolder(write_folder(tmp_path / part, 6, names, 6 * int(part)))
            for part, names in (("1", ["a", None, "c"]), ("2", [None, "b", "c"]))
        )
        val = Subset(ImageFolder(write_folder(tmp_path / "3", 6, [None, "b", "c"])), [3, 0])
        data = load(lambda: {"Training": both, "valid": val})
        assert data.source.classes == ["a", "b", "c"]
        assert data.train.targets.tolist() == [0, 0, 2, 2, 1, 1, 2, 2]
        assert data.validation.targets.tolist() == [2, 1]

    def test_a_class_that_training_lacks_is_named(self, tmp_path):
        train = ImageFolder(write_folder(tmp_path / "1"))
        val = ImageFolder(write_folder(tmp_path / "2", 12, ["blue", "green", "red"], 12))
        with pytest.raises(InputError, match="class 'green'"):
            load(lambda: {"train": train, "val": val})
        data = load(lambda: {"train": train, "val": val}, ignore_classes="green")
        assert data.validation.targets.tolist() == [0] * 4 + [2] * 4

    def test_classes_of_other_names_are_matched_in_order_only_on_request(self, tmp_path):
        def parts():
            return {part: ImageFolder(tmp_path / part) for part in ("train", "val")}

        write_folder(tmp_path / "train")
        write_folder(tmp_path / "val", 3, ["n1", "n2", "n3"], 12)
        with pytest.raises(InputError, match="calls its classes n1, n2, n3"):
            load(parts)
        data = load(parts, accept="numbering")
        assert data.validation.targets.tolist() == [0, 1, 2]

    @pytest.mark.parametrize("test", [list(PIXELS), [(image, -1) for image in PIXELS]])
    def test_a_test_set_without_labels_is_none(self, test):
        train = list(zip(PIXELS, LABELS, strict=True))
        assert load(lambda: {"train": train, "test": test}).load_test() is None


class TestArrays:
    @pytest.mark.parametrize(
        "keys",
        [
            ("train_images", "train_labels", "val_images", "val_labels"),
            ("trainX", "trainY", "devX", "devY"),
            ("xtrain", "ytrain", "xval", "yval"),
        ],
    )
    def test_however_they_are_spelt(self, tmp_path, keys):
        arrays = (PIXELS[9:], LABELS[9:], PIXELS[:9], LABELS[:9])
        more = {"class_names": NAMES, "x_test": PIXELS, "ids": LABELS}
        np.savez(tmp_path / "a.npz", **dict(zip(keys, arrays, strict=True)), **more)
        data = load(tmp_path / "a.npz")
        assert np.array_equal(data.validation.read(), PIXELS[:9])
        assert (data.source.classes, data.load_test()) == (NAMES, None)
        assert "Left out x_test: it has no labels" in describe(data)
        assert "1 other array: ids" in describe(data)

    def test_a_validation_set_without_labels_is_left_out(self, tmp_path):
        np.savez(tmp_path / "a.npz", x=PIXELS, y=LABELS, x_val=PIXELS, y_val=LABELS * 0 - 1)
        assert "Left out x_val: it has no labels" in describe(load(tmp_path / "a.npz"))

    def test_a_dark_part_of_16_bit_data_is_not_taken_for_bytes(self, tmp_path):
        dark = PIXELS.astype(np.uint16)
        np.savez(tmp_path / "a.npz", x_train=2 * dark, y_train=LABELS, x_val=dark, y_val=LABELS)
        assert np.array_equal(load(tmp_path / "a.npz", accept="scale").validation.read(), dark)

    def test_two_that_could_each_be_the_labels_are_refused(self, npz):
        with pytest.raises(InputError, match=r"labels and targets, and either.*y_train"):
            load(npz(x=PIXELS, labels=LABELS, targets=LABELS % 2))
        assert len(load(npz(x=PIXELS, y=LABELS, labels=LABELS % 2)).source.classes) == 3

    def test_names_that_do_not_fit_are_left_out(self, tmp_path):
        np.savez(tmp_path / "a.npz", x_train=PIXELS, y_train=LABELS + 1, label_names=NAMES)
        assert "1 other array: label_names" in describe(load(tmp_path / "a.npz"))


def test_the_account_gives_splits_classes_counts_and_what_was_left_out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    root = write_parts(tmp_path / "pets")
    (root / "train" / "red" / "\x1b[2Jscan.dcm").touch()
    Image.new("L", (2, 2)).save(root / "train" / "cover.png")
    assert describe(load("pets")).split("\n  ") == [
        "Data: pets, as images of 32x32 in 3 channels",
        "train: 12 images in pets/train",
        "validation: 6 images in pets/val",
        "test: 3 images in pets/test, to score the exported model alone",
        "3 classes, with train+validation images: blue 4+2, café 4+2, red 4+2",
        r"Left out 1 file of no image format: train/red/\x1b[2Jscan.dcm.",
        "Left out 1 image in pets/train, outside any class folder: cover.png.",
    ]


@pytest.mark.parametrize(
    ("write", "digest"), [(write_parts, "6c65c7557466b6c9"), (write_folder, "dff52126decf86c8")]
)
def test_tidy_folders_have_the_digest_that_release_0_1_0_gave_them(tmp_path, write, digest):
    assert load(write(tmp_path), image_size=8).digest == digest
