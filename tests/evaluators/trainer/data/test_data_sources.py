import pickle
import shutil
import struct
import unicodedata

import numpy as np
import pytest
import torch
from image_files import LABELS, PIXELS, load, write_folder
from PIL import Image
from torch.utils.data import TensorDataset, random_split
from training_support import stripes

from evaluators.errors import InputError
from evaluators.trainer.data import named


class TestSplit:
    def test_it_is_stratified_seeded_and_disjoint(self, npz):
        file = npz(x_train=PIXELS, y_train=np.repeat([0, 1, 2, 3], [60, 27, 2, 1]))
        data = load(file)
        assert np.bincount(data.validation.targets).tolist() == [12, 5, 1]
        both = np.concatenate([data.train.read(), data.validation.read()])
        assert sorted(map(bytes, both)) == sorted(map(bytes, PIXELS))
        assert data.digest == load(file).digest != load(file, split_seed=1).digest

    def test_a_subset_is_for_the_search_only(self, npz):
        data = load(npz(x_train=PIXELS, y_train=LABELS), subset=30, image_size=[4, 6])
        assert np.bincount(data.train.targets).tolist() == [8, 8, 8]
        assert (len(data.validation), data.train.shape) == (6, (3, 4, 6))
        assert data.load_everything().read().shape == (90, 4, 6, 3)

    def test_the_users_own_validation_set_is_kept(self, npz):
        data = load(npz(x_train=PIXELS[9:], y_train=LABELS[9:], x_val=PIXELS[:9], y_val=LABELS[:9]))
        assert np.array_equal(data.validation.read(), PIXELS[:9])
        assert (len(data.train), len(data.load_everything())) == (81, 90)


class TestArrays:
    @pytest.mark.parametrize(
        "arrays",
        [
            {"x_train": PIXELS.transpose(0, 3, 1, 2), "y_train": LABELS + 1},
            {"x_train": PIXELS.astype(np.int64), "y_train": LABELS[:, None].astype(float)},
            {"X_train": np.asfortranarray(PIXELS), "Y_train": np.eye(3)[LABELS]},
            {"x_train": PIXELS, "y_train": np.array(["a", "b", "c"])[LABELS]},
            {"x_train": PIXELS, "y_train": np.array([b"a", b"b", b"c"])[LABELS]},
        ],
    )
    def test_however_they_are_saved_the_data_is_the_same(self, npz, arrays):
        clean = load(npz(x_train=PIXELS, y_train=LABELS)).digest
        assert load(npz(**arrays)).digest == clean

    @pytest.mark.parametrize(
        ("changes", "message"),
        [
            ({"y_train": LABELS[:5]}, "90 images, but y_train 5 labels"),
            ({"y_train": LABELS / 7}, "whole numbers or text"),
            ({"y_train": LABELS * 0}, "at least two classes"),
            ({"y_train": np.arange(90)}, "too few images"),
            ({"y_train": LABELS.astype(object)}, "y_train must be a plain array"),
            ({"x_train": PIXELS.reshape(90, -1)}, r"must hold images.*\(192,\)"),
            ({"x_train": PIXELS * np.nan}, "NaN"),
            ({"classes": ["a", "b"]}, "2 class names"),
            ({"x_val": PIXELS}, "no array 'y_val'"),
            ({"x_val": PIXELS, "y_val": LABELS + 1}, "class 3, which the training data lacks"),
            ({"x_val": PIXELS / 255, "y_val": LABELS}, "validation images have .* float32"),
        ],
    )
    def test_a_mistake_is_named(self, npz, changes, message):
        with pytest.raises(InputError, match=message):
            load(npz(**{"x_train": PIXELS, "y_train": LABELS, **changes}))

    def test_a_truncated_file_is_named(self, npz):
        file = npz(x_train=PIXELS, y_train=LABELS)
        file.write_bytes(file.read_bytes()[:999])
        with pytest.raises(InputError, match=r"not a whole \.npz"):
            load(file)

    def test_a_test_set_that_cannot_be_scored_is_refused_before_the_search(self, npz):
        with pytest.raises(InputError, match="x_test holds NaN"):
            load(npz(x_train=PIXELS, y_train=LABELS, x_test=PIXELS * np.nan, y_test=LABELS))


class TestFolders:
    def test_stray_files_and_a_macs_names_change_nothing(self, tmp_path):
        clean = load(write_folder(tmp_path / "clean"))
        root = write_folder(
            tmp_path / "a", names=("blue", unicodedata.normalize("NFD", "café"), "red")
        )
        for stray in (".DS_Store", "notes.txt", "red/Thumbs.db", "red/._2.png", "empty/a.csv"):
            (root / stray).parent.mkdir(exist_ok=True)
            (root / stray).write_text("x")
        for hidden in ("__MACOSX", "red/.ipynb_checkpoints"):
            shutil.copytree(root / "blue", root / hidden)
        messy = load(root)
        assert (messy.digest, messy.source.classes) == (clean.digest, ["blue", "café", "red"])

    def test_sizes_and_modes_may_be_mixed(self, tmp_path):
        white = Image.new("RGB", (9, 5), "white")
        pictures = {f"{mode}.tiff": white.convert(mode) for mode in ("1", "L", "P", "CMYK")}
        pictures |= {"big.JPG": white.resize((99, 70)), "clear.png": Image.new("RGBA", (3, 3))}
        (tmp_path / "white").mkdir()
        for name, picture in pictures.items():
            picture.save(tmp_path / "white" / name)
        (tmp_path / "grey" / "nested").mkdir(parents=True)
        Image.fromarray(np.full((4, 4), 2**15, np.uint16)).save(tmp_path / "grey/nested/16bit.png")
        loaded = load(tmp_path, accept="copies").load_everything()
        assert loaded.read().shape == (7, 32, 32, 3)
        assert [np.unique(image).tolist() for image in loaded.read()] == [[128]] + [[255]] * 6

    def test_a_photo_is_turned_upright(self, tmp_path):
        upright = load(write_folder(tmp_path)).digest
        exif = Image.Exif()
        exif[0x0112] = 6
        Image.fromarray(np.rot90(PIXELS[0])).save(tmp_path / "blue" / "0.png", exif=exif)
        assert load(tmp_path).digest == upright

    def test_every_unreadable_image_is_named_at_once(self, tmp_path):
        write_folder(tmp_path)
        for file in (tmp_path / "red").iterdir():  # so both in training and in validation
            file.write_bytes(file.read_bytes()[: 80 if file.stem == "2" else 3])
        with pytest.raises(InputError) as refusal:
            load(tmp_path)
        assert all(f"{row}.png" in str(refusal.value) for row in (2, 5, 8, 11))

    def test_train_val_and_test_folders_are_the_users_split(self, tmp_path):
        for part, count, start in (("Training", 12, 0), ("valid", 6, 12), ("test", 3, 18)):
            write_folder(tmp_path / part, count, start=start)
        data = load(tmp_path)
        assert [len(part) for part in (data.train, data.validation, data.load_test())] == [12, 6, 3]

    def test_a_folder_that_could_be_a_class_or_a_part_is_refused(self, tmp_path):
        for part in ("train", "extra"):
            write_folder(tmp_path / part)
        with pytest.raises(InputError, match="extra stands beside train/"):
            load(tmp_path)

    def test_pixels_of_unknown_range_are_refused(self, tmp_path):
        Image.new("F", (4, 4), 0.5).save(write_folder(tmp_path) / "red" / "depth.tif")
        with pytest.raises(InputError, match=r"depth.tif \(32-bit"):
            load(tmp_path)

    def test_an_archive_must_be_unpacked(self, tmp_path):
        archive = shutil.make_archive(tmp_path / "photos", "zip", write_folder(tmp_path / "photos"))
        with pytest.raises(InputError, match="Unpack it"):
            load(archive)

    def test_a_class_may_be_called_train(self, tmp_path):
        names = ["bus", "car", "train"]
        assert load(write_folder(tmp_path, names=names)).source.classes == names

    def test_images_without_class_folders_are_explained(self, tmp_path):
        with pytest.raises(InputError, match="no class folders"):
            load(write_folder(tmp_path) / "red")


class TestDatasets:
    def test_pillow_images_and_tensors_give_what_arrays_do(self, npz):
        expected = load(npz(x_train=PIXELS, y_train=LABELS)).digest
        pictures = list(zip(map(Image.fromarray, PIXELS), LABELS, strict=True))
        tensors = TensorDataset(torch.tensor(PIXELS).permute(0, 3, 1, 2), torch.tensor(LABELS))
        assert load(lambda: pictures).digest == load(lambda: tensors).digest == expected

    def test_every_worker_draws_the_same_random_split(self):
        def split():
            whole = TensorDataset(torch.rand(30, 1, 4, 4), torch.tensor(LABELS[:30]))
            return dict(zip(("train", "val", "test"), random_split(whole, [20, 6, 4]), strict=True))

        data = load(split)
        torch.rand(1)
        assert data.digest == load(split).digest
        assert len(data.load_test()) == 4

    @pytest.mark.parametrize(
        ("function", "message"),
        [
            (lambda: None, "must be a Dataset"),
            (list, "is empty"),
            (lambda: [PIXELS[0]], r"\(image, label\) pairs"),
            (lambda: {"all": []}, "use train"),
            (lambda: [(PIXELS[0], 0), (PIXELS[0, ..., 0], 1)], "image 1 has 1 channel of"),
            (lambda: 1 / 0, "ZeroDivisionError"),
        ],
    )
    def test_a_mistake_is_named(self, function, message):
        with pytest.raises(InputError, match=message):
            load(function)


class TestNamed:
    @pytest.fixture(autouse=True)
    def no_downloads(self, monkeypatch):
        def refuse(*_, **__):
            raise OSError("no network")

        for module in ("cifar", "mnist"):
            monkeypatch.setattr(
                f"torchvision.datasets.{module}.download_and_extract_archive", refuse
            )

    @pytest.mark.parametrize(
        ("name", "folder", "files", "prefix"),
        [
            ("cifar10", "cifar-10-batches-py", [f"data_batch_{i}" for i in range(1, 6)], ""),
            ("cifar100", "cifar-100-python", ["train"], "fine_"),
        ],
    )
    def test_cifar_in_torchvisions_layout(self, tmp_path, monkeypatch, name, folder, files, prefix):
        monkeypatch.setattr("torchvision.datasets.cifar.check_integrity", lambda *_: True)
        pixels, labels = stripes(9, side=32)
        content = {
            "data": pixels.transpose(0, 3, 1, 2).reshape(9, -1),
            f"{prefix}labels": labels.tolist(),
            f"{prefix}label_names": ["a", "b", "c"],
        }
        (tmp_path / folder).mkdir()
        for file in (*files, "test_batch", "test", "batches.meta", "meta"):
            (tmp_path / folder / file).write_bytes(pickle.dumps(content))
        data = load(name, data_dir=str(tmp_path), accept="copies")  # the batches are all alike
        assert len(data.train) + len(data.validation) == 9 * len(files)
        assert (data.source.classes, data.source.mirrors) == (["a", "b", "c"], True)
        assert np.array_equal(data.load_test().read(), pixels)

    def test_mnist_in_torchvisions_layout(self, tmp_path):
        raw = tmp_path / "MNIST" / "raw"
        raw.mkdir(parents=True)
        for seed, part in enumerate(("train", "t10k")):
            images = stripes(seed=seed)[0][..., 0]
            for kind, array in (("images-idx3", images), ("labels-idx1", LABELS)):
                header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
                (raw / f"{part}-{kind}-ubyte").write_bytes(header + array.astype("u1").tobytes())
        data = load("mnist", data_dir=str(tmp_path))
        assert (data.train.shape, len(data.train), data.source.mirrors) == ((1, 8, 8), 72, False)

    def test_fashion_mnist_comes_from_debians_package(self, tmp_path):
        if not named.DEBIAN_FASHION_MNIST.is_dir():
            pytest.skip("Debian's dataset-fashion-mnist is not installed")
        data = load("fashion-mnist", data_dir=str(tmp_path), subset=500)
        assert (data.train.shape, len(data.train), len(data.load_test())) == (
            (1, 28, 28),
            400,
            10_000,
        )

    def test_a_failed_download_names_the_remedy(self, tmp_path):
        with pytest.raises(InputError, match=r"no network\s+Set `data_dir`"):
            load("cifar10", data_dir=str(tmp_path))

    def test_a_misspelt_name_gets_a_hint(self):
        with pytest.raises(InputError, match="Did you mean 'cifar10'"):
            load("CIFAR-10")
