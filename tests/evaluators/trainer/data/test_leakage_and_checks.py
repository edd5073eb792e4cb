"""Copies and groups stay on one side of every split, and a doubt stops the run until settled."""

import json
import re
import shutil
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from image_files import LABELS, NAMES, PIXELS, load, write_folder
from PIL import Image
from scipy.io import wavfile
from torch.utils.data import ConcatDataset, Dataset, Subset
from torchvision.datasets import ImageFolder
from torchvision.transforms import RandomCrop

from evaluators.errors import InputError
from evaluators.trainer.data.errors import setting, with_flags
from evaluators.trainer.data.settings import DataSettings
from evaluators.trainer.data.splits import describe, load_splits

FLOATS = PIXELS / 255
NOISE = np.random.default_rng(0).integers(0, 256, (240, 8, 8, 3), np.uint8)


def save(file, pixels, **options):
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(file, **options)


def contents(samples):
    return set(map(bytes, samples.read()))


def are_apart(*parts):
    return not any(contents(one) & contents(other) for one, other in combinations(parts, 2))


def ways_on(data, match, **settings):
    """Each group of settings that the refusal offers, as a user would copy it."""
    with pytest.raises(InputError, match=match) as refusal:
        load(data, **settings)
    offers = re.split(r"\. ", str(refusal.value))
    found = (re.findall(r"`(\w+) = ([^`]+)`", offer) for offer in offers)
    return [{key: json.loads(value) for key, value in keys} for keys in found if keys]


class TestCopies:
    @pytest.mark.parametrize("seed", range(12))
    def test_no_part_has_a_copy_or_a_group_of_another(self, npz, seed):
        rng = np.random.default_rng(seed)
        rows = np.concatenate([np.arange(200), rng.integers(200, size=60)])
        parts = rng.choice(["train", "val", "test"][: 1 + seed % 3], 260)
        parts[rng.random(260) < 0.6] = "train"
        arrays, settings = {}, {"split_seed": seed, "subset": 120 if seed % 2 else None}
        for part in set(parts):
            own = rows[parts == part]
            arrays |= {f"x_{part}": NOISE[own], f"y_{part}": own % 2, f"site_{part}": own // 4}
        if seed % 4 < 2:
            settings |= {"groups": "site", "resplit": len(set(parts)) > 1}
        if "test" not in parts:
            settings["test"] = 0.3
        if settings.get("resplit") is not True and "test" in parts and not settings["subset"]:
            del settings["split_seed"]
        data = load(npz(**arrays), **settings)
        test, kept = data.load_test(), data.validation[:5]
        assert are_apart(data.train, data.validation, test)
        assert are_apart(data.load_everything(), test)
        assert are_apart(data.load_everything(but=kept), kept)
        assert contents(data.train) <= contents(data.load_everything())
        if "groups" in settings:
            site = {bytes(image): row // 4 for row, image in enumerate(NOISE)}
            sites = [
                {site[one] for one in contents(part)}
                for part in (data.train, data.validation, test)
            ]
            assert not any(its & theirs for its, theirs in combinations(sites, 2))
            assert not sites[2] & {site[one] for one in contents(data.load_everything())}
            assert len(set(data.units(test, "test"))) == len(sites[2])

    def test_the_same_pixels_in_other_formats_are_copies(self, tmp_path):
        for row in range(30):
            for suffix in ("png", "bmp", "tiff"):
                save(tmp_path / NAMES[row % 3] / f"{suffix}{row}.{suffix}", NOISE[row])
        data = load(tmp_path)
        assert are_apart(data.train, data.validation) and len(data.validation) == 18
        assert len(set(data.units(data.validation, "validation"))) == 6

    def test_copies_join_the_groups_that_they_stand_in(self, npz):
        rows = np.arange(120) % 60
        data = load(npz(x=NOISE[rows], y=rows % 2, site=np.arange(120) // 5), groups="site")
        assert are_apart(data.train, data.validation)

    def test_a_blank_that_every_group_has_does_not_make_them_one(self, npz):
        x = NOISE[:100] * (np.arange(100) % 10 > 0)[:, None, None, None]
        data = load(npz(x=x, y=np.arange(100) % 2, site=np.arange(100) // 10), groups="site")
        assert are_apart(data.train, data.validation)
        assert (len(data.train), len(data.validation)) == (72, 20)

    def test_a_random_transform_does_not_hide_them(self, tmp_path):
        shutil.copytree(write_folder(tmp_path / "a", 30), tmp_path / "b")
        one, other = (ImageFolder(tmp_path / name, RandomCrop(8, 4)) for name in "ab")
        with pytest.raises(InputError, match=r"30 images of .* with a copy in"):
            load(lambda: {"train": one, "val": other})
        data = load(lambda: ConcatDataset([one, other]))
        assert not set(data.train.places % 30) & set(data.validation.places % 30)
        data = load(lambda: {"train": Subset(one, range(25)), "val": Subset(one, range(22, 30))})
        assert len(data.train) == 22

    def test_a_few_in_the_users_own_split_leave_the_training_data(self, tmp_path):
        for part, count, start in (("train", 24, 0), ("val", 6, 23), ("test", 6, 28)):
            write_folder(tmp_path / part, count, start=start)
        data = load(tmp_path)
        assert [len(part) for part in (data.train, data.validation, data.load_test())] == [23, 5, 6]
        assert f"train/red/23.png = {tmp_path}/val/red/23.png" in describe(data)

    def test_many_are_refused_until_settled_either_way(self, tmp_path):
        shutil.copytree(write_folder(tmp_path / "train", 30), tmp_path / "val")
        pooled, accepted = (load(tmp_path, **way) for way in ways_on(tmp_path, "with a copy in"))
        assert are_apart(pooled.train, pooled.validation) and len(pooled.validation) == 12
        assert len(accepted.train) == len(accepted.validation) == 30

    def test_a_copy_with_two_labels_is_named_and_left_out(self, tmp_path):
        shutil.copy(write_folder(tmp_path, 30) / "red" / "2.png", tmp_path / "blue" / "also.png")
        data = load(tmp_path)
        assert re.search(r"also\.png \(blue\) = \S+2\.png \(red\)", describe(data))
        assert len(data.train) + len(data.validation) == len(data.load_everything()) == 29

    def test_many_with_two_labels_are_refused_until_settled_either_way(self, npz):
        file = npz(x=NOISE[np.arange(60) % 45], y=np.arange(60) % 2)
        dropped, kept = (load(file, **way) for way in ways_on(file, "30 images are copies"))
        assert (len(dropped.load_everything()), len(kept.load_everything())) == (30, 60)
        assert are_apart(kept.train, kept.validation)

    def test_rows_of_features_may_repeat_with_other_outcomes(self, npz):
        data = load(npz(x=np.arange(90)[:, None] % 45 / 2, y=np.arange(90) % 2), inputs="arrays")
        assert len(data.load_everything()) == 90 and are_apart(data.train, data.validation)


def visits(patients=16, each=5):
    """Each patient's scans resemble each other. Gives the scans, their classes and patients."""
    rng, who = np.random.default_rng(0), np.arange(patients * each) // each
    scans = NOISE[who] * 0.7 + rng.integers(0, 60, (len(who), 8, 8, 3))
    return scans.astype(np.uint8), who % 2, who


class Scans(Dataset):
    def __init__(self):
        self.scans, self.targets, self.owner = visits()

    def __len__(self):
        return len(self.scans)

    def __getitem__(self, row):
        return self.scans[row], self.targets[row]


class FramedScans(Scans):
    def __init__(self):
        super().__init__()
        self.table = pd.DataFrame({"patient": self.__dict__.pop("owner"), "age": 50})


def write_table(root, header, cell, scans=None, path="{row}.png"):
    own, labels, who = visits()
    lines = [f"file,label,{header}"]
    for row, scan in enumerate(own if scans is None else scans[: len(own)]):
        save(root / (name := path.format(row=row, who=who[row])), scan)
        lines.append(f"{name},{labels[row]},{cell(row, who[row])}")
    (root / "labels.csv").write_text("\n".join(lines))
    return root / "labels.csv"


def write_tree(root, path, scans=None):
    own, labels, who = visits()
    for row, scan in enumerate(own if scans is None else scans[: len(own)]):
        name = path.format(row=row, who=who[row], take=row % 5, nth=row // 10 * 5 + row % 5)
        save(root / "ab"[labels[row]] / name, scan)
    return root


def write_arrays(root):
    np.savez(root / "a.npz", **dict(zip(("x", "y", "origin"), visits(), strict=True)))
    return root / "a.npz"


class TestGroups:
    @pytest.mark.parametrize(
        "write",
        [
            lambda root: write_table(root, "PatientID", lambda _, who: f"P{who}"),
            lambda root: write_table(root, "from", lambda _, who: 7 * who),
            lambda root: write_table(root, "note", lambda *_: "ok", path="{who}-{row}.png"),
            lambda root: write_tree(root, "scan{take}_patient{who}.png"),
            lambda root: write_tree(root, "{who}x/{take}.png"),
            lambda root: write_tree(root, "k{who}_{take}.png"),
            write_arrays,
            lambda _: Scans,
            lambda _: FramedScans,
        ],
    )
    def test_what_looks_like_them_is_refused_until_settled_either_way(self, tmp_path, write):
        data, (scans, _, who) = write(tmp_path), visits()
        patient = dict(zip(map(bytes, scans), who, strict=True))
        ways = ways_on(data, "looks like groups", image_size=8)
        assert ways[1] == {"groups": False}
        for way, straddles in zip(ways, (False, True), strict=True):
            splits = load(data, image_size=8, **way)
            its, theirs = (
                {patient[s] for s in contents(p)} for p in (splits.train, splits.validation)
            )
            assert bool(its & theirs) == straddles

    @pytest.mark.parametrize(
        "write",
        [
            lambda root: write_table(root, "subject", lambda _, who: who, NOISE),
            lambda root: write_table(root, "lesion_id", lambda _, who: who, NOISE),
            lambda root: write_tree(root, "Patient_{who}/{take}.png", NOISE),
            lambda root: write_tree(root, "P{who}_{take}.png", NOISE),
        ],
    )
    def test_a_name_is_reason_enough_to_ask(self, tmp_path, write):
        assert len(ways_on(write(tmp_path), "looks like groups")) == 2

    def test_a_file_that_names_no_group_is_one_of_its_own(self, tmp_path):
        save(write_tree(tmp_path, "patient{who}_{take}.png") / "a" / "spare.png", NOISE[-1])
        grouped, _ = ways_on(tmp_path, "looks like groups")
        assert len(set(load(tmp_path, **grouped).source.train.groups)) == 17

    def test_a_split_of_the_users_own_that_cuts_them_can_be_made_anew(self, tmp_path):
        file = write_table(
            tmp_path, "patient,split", lambda row, who: f"{who},{'train' if row % 5 else 'test'}"
        )
        grouped, _ = ways_on(file, "looks like groups")
        data = load(file, **grouped)
        assert not set(data.trained.groups) & set(data.held_test.groups)

    @pytest.mark.parametrize(
        "write",
        [
            lambda root: write_table(root, "patient_id", lambda row, _: row, NOISE),
            lambda root: write_table(root, "patient_age", lambda row, _: row % 9, NOISE),
            lambda root: write_table(root, "class_id,sex", lambda row, who: f"{who % 2},{row % 3}"),
            lambda root: write_tree(root, "case{nth}.png", NOISE),
            lambda root: write_tree(root, "batch{take}/{row}.png", NOISE),
            lambda root: write_tree(root, "IMG_{row}.png"),
        ],
    )
    def test_other_columns_and_names_are_no_reason(self, tmp_path, write):
        assert len(load(write(tmp_path)).validation) == 16


class TestMismatches:
    @pytest.mark.parametrize("part", ["val", "test"])
    @pytest.mark.parametrize(
        ("x", "y", "message"),
        [
            (255 * FLOATS[60:], LABELS[60:], "Scale both alike"),
            (FLOATS[60:] / 255, LABELS[60:], "Scale both alike"),
            (2 * FLOATS[60:] - 1, LABELS[60:], "Scale both alike"),
            (1 - FLOATS[60:] / 4, LABELS[60:], "Scale both alike"),
            (FLOATS[60:] + 5, LABELS[60:], "Scale both alike"),
            (FLOATS[60:], (LABELS[60:] + 1) % 3, "its 0 like 2"),
            (NOISE[:30] / 255, np.arange(30) % 2, "each part numbered its own"),
        ],
    )
    def test_they_are_refused_until_accepted(self, npz, part, x, y, message):
        file = npz(x=FLOATS[:60], y=LABELS[:60], **{f"x_{part}": x, f"y_{part}": y})
        (way,) = ways_on(file, message)
        assert ways_on(file, message, resplit=True) == [way]
        assert load(file, accept=[*way["accept"], "numbering"]).source.classes == ["0", "1", "2"]

    def test_numbers_in_another_unit_are_refused_until_accepted(self, npz):
        y = np.arange(90) % 30 + 1
        file = npz(x=PIXELS[:60], y=y[:60], x_test=PIXELS[60:], y_test=y[60:] * 1000)
        (way,) = ways_on(file, "in one unit", task="regression")
        assert len(load(file, task="regression", **way).load_test()) == 30

    def test_a_class_is_ignored_by_its_name_and_not_by_its_index(self, npz):
        data = load(npz(x=PIXELS, y=LABELS, classes=["1", "2", "3"]), ignore_classes=[1])
        assert data.source.classes == ["2", "3"]
        assert contents(data.load_everything()) == set(map(bytes, PIXELS[LABELS > 0]))

    def test_a_part_that_truly_lacks_the_last_class_is_sound(self, npz):
        rows = 60 + np.flatnonzero(LABELS[60:] < 2)
        file = npz(x=PIXELS[:60], y=LABELS[:60], x_val=PIXELS[rows], y_val=LABELS[rows])
        assert len(load(file).validation) == 20

    def test_one_loud_signal_is_no_other_scale(self, npz):
        waves = np.random.default_rng(0).normal(size=(60, 32))
        waves[3] *= 100
        file = npz(x=waves[:40], y=LABELS[:40], x_val=waves[40:], y_val=LABELS[40:60])
        assert len(load(file, inputs="signals").validation) == 20

    @pytest.mark.parametrize("names", [{}, {"class_names": ["a", "b"]}])
    def test_a_negative_label_is_no_label_or_a_class(self, npz, names):
        file = npz(x=PIXELS, y=LABELS - 1, **names)
        ignored, kept = (load(file, **way) for way in ways_on(file, "has the label -1"))
        assert ignored.source.classes == names.get("class_names", ["0", "1"])
        assert contents(ignored.load_everything()) == set(map(bytes, PIXELS[LABELS > 0]))
        assert kept.source.classes == ["-1", "0", "1"]

    def test_numbers_with_gaps_are_amounts_or_classes(self, npz):
        file = npz(x=NOISE, y=np.arange(240) % 24 * 3)
        ways = ways_on(file, "24 different numbers")
        assert [len(load(file, **way).source.classes) for way in ways] == [1, 24]

    def test_narrow_arrays_are_signals_or_images(self, npz):
        file = npz(x=NOISE.reshape(240, 2, 96), y=np.arange(240) % 2)
        ways = ways_on(file, "arrays of 2x96")
        assert [load(file, **way).train.shape for way in ways] == [(2, 96), (1, 2, 96)]

    def test_a_list_in_a_cell_is_labels_or_a_class(self, tmp_path):
        file = write_table(tmp_path, "kind", lambda row, _: ("a", "a;b")[row % 2], NOISE)
        ways = ways_on(file, "the label 'a;b'", target="kind")
        names = [load(file, target="kind", **way).source.classes for way in ways]
        assert names == [["a", "b"], ["a", "a;b"]]

    @pytest.mark.parametrize("form", ["folder", "table", "datasets"])
    def test_a_test_set_with_an_unknown_class_is_refused(self, tmp_path, form):
        write_folder(tmp_path / "train")
        write_folder(tmp_path / "test", 6, ["blue", "green", "red"], 12)
        rows = [f"{f},{f.parent.name},{f.parts[-3]}" for f in tmp_path.rglob("*.png")]
        (tmp_path / "all.csv").write_text("\n".join(["file,label,split", *rows]))
        data = {
            "folder": tmp_path,
            "table": tmp_path / "all.csv",
            "datasets": lambda: {part: ImageFolder(tmp_path / part) for part in ("train", "test")},
        }[form]
        (way,) = ways_on(data, "class 'green', which the training data lacks")
        assert load(data, **way).load_test().targets.tolist() == [0, 0, 2, 2]

    def test_a_named_class_that_only_validation_has_is_refused(self, npz):
        arrays = {"x_val": PIXELS[60:], "y_val": LABELS[60:], "classes": NAMES}
        file = npz(x=PIXELS[:60][LABELS[:60] != 1], y=LABELS[:60][LABELS[:60] != 1], **arrays)
        (way,) = ways_on(file, "class 'café'")
        assert load(file, **way).source.classes == ["blue", "red"]

    @pytest.mark.parametrize(
        ("has_parts", "settings"),
        [
            (True, {"validation": 0.3}),
            (True, {"split_seed": 1}),
            (True, {"test": 0.3}),
            (False, {"validation_subset": 9}),
            (False, {"resplit": True}),
            (False, {"pages": "first"}),
            (False, {"ignore_classes": "3"}),
        ],
    )
    def test_a_setting_without_effect_is_refused(self, npz, has_parts, settings):
        parts = {"x_val": PIXELS[60:75], "y_val": LABELS[:15]}
        parts |= {"x_test": PIXELS[75:], "y_test": LABELS[:15]}
        with pytest.raises(InputError, match=f"`{next(iter(settings))}`"):
            load(npz(x=PIXELS[:60], y=LABELS[:60], **(parts if has_parts else {})), **settings)


def as_predicted(data, file, **changes):
    return replace(data.preprocessing, **changes).read(file)


class TestFiles:
    @pytest.mark.parametrize(("suffix", "channels"), [("tif", 3), ("png", 3), ("webp", 9)])
    def test_pages_are_refused_until_settled_either_way(self, tmp_path, suffix, channels):
        for row in range(12):
            first, *rest = np.moveaxis(PIXELS[row], 2, 0)
            more = {"save_all": True, "append_images": list(map(Image.fromarray, rest))}
            save(
                tmp_path / NAMES[0 if row < 6 else 2] / f"{row:02}.{suffix}",
                first,
                **more,
                lossless=True,
            )
        ways = ways_on(tmp_path, "several pages", skip_unreadable=True)
        stacked, firsts = (load(tmp_path, image_size=8, **way) for way in ways)
        assert np.array_equal(stacked.load_everything().read()[..., :: channels // 3], PIXELS[:12])
        assert np.array_equal(firsts.load_everything().read()[..., 2], PIXELS[:12, ..., 0])
        for data in (stacked, firsts):
            read = as_predicted(data, tmp_path / "blue" / f"00.{suffix}")
            assert np.array_equal(read, data.load_everything().read()[0])
        with pytest.raises(InputError, match="several pages"):
            load(lambda: ImageFolder(tmp_path))
        with pytest.raises(InputError, match="several pages"):
            load(lambda: [(Image.open(f), f.parent.name) for f in tmp_path.glob("*/*")])

    def test_a_preview_is_no_page(self, tmp_path):
        plain = load(write_folder(tmp_path))
        (tmp_path / "blue" / "0.png").unlink()
        preview = [Image.new("RGB", (2, 2))]
        save(tmp_path / "blue" / "0.tif", PIXELS[0], save_all=True, append_images=preview)
        assert load(tmp_path).digest == plain.digest

    @pytest.mark.parametrize(("ink", "backdrop"), [(255, 128), (240, 128), (0, 255), (128, 255)])
    def test_shapes_on_transparency_stay_visible(self, tmp_path, ink, backdrop):
        shape = np.full((8, 8, 4), [ink, ink, ink, 0], np.uint8)
        shape[2:6, 2:6, 3] = 255
        save(file := write_folder(tmp_path) / "blue" / "-shape.png", shape)
        data = load(tmp_path, image_size=8)
        read = data.load_everything().read()[0]
        assert (read[0, 0, 0], read[3, 3, 0]) == (backdrop, ink)
        assert np.array_equal(as_predicted(data, file), read)
        assert as_predicted(data, file, always_on_white=True)[0, 0, 0] == 255

    @pytest.mark.parametrize("usual", [1, 2])
    def test_a_recording_takes_the_channels_of_the_others(self, tmp_path, usual):
        waves = np.random.default_rng(0).uniform(-1, 1, (12, 40, 3)).astype(np.float32)
        for row, wave in enumerate(waves):
            (tmp_path / "ab"[row // 6]).mkdir(exist_ok=True)
            wavfile.write(tmp_path / "ab"[row // 6] / f"{row}.wav", 800, wave[:, :usual])
        wavfile.write(odd := tmp_path / "a" / "0.wav", 800, waves[0, :, : 3 - usual])
        data = load(tmp_path, inputs="signals")
        read = data.load_everything().read()[0]
        assert read.shape == (40, usual)
        assert np.allclose(read[:, -1], waves[0, :, : 3 - usual].mean(1))
        assert np.array_equal(as_predicted(data, odd), read)
        wavfile.write(odd, 800, waves[0])
        with pytest.raises(InputError, match=r"0\.wav has 3"):
            load(tmp_path, inputs="signals")

    def test_for_a_backbone_pictures_keep_their_size_up_to_a_limit(self, tmp_path):
        for row in range(12):
            save(tmp_path / NAMES[row % 3] / f"{row}.png", np.tile(PIXELS[row], (5, 20, 1)))
        settings = DataSettings(data=tmp_path)
        whole, shrunk = (load_splits(settings, picture_side=side) for side in (224, 40))
        assert (whole.train.shape, shrunk.train.shape) == ((3, 40, 160), (3, 20, 80))
        whole.refuse_enlarging(384)
        with pytest.raises(InputError, match="image_size = 64"):
            shrunk.refuse_enlarging(64)

    def test_integers_stay_integers_unless_a_part_has_floats(self, npz):
        ids = np.random.default_rng(0).integers(2**40, size=(30, 5))
        for data in (npz(x=ids, y=LABELS[:30]), lambda: list(zip(ids, LABELS, strict=False))):
            assert np.array_equal(load(data, inputs="arrays").load_everything().read(), ids)
        mixed = npz(x=ids[:21], y=LABELS[:21], x_val=ids[21:] / 1, y_val=LABELS[:9])
        assert load(mixed, inputs="arrays").train.stored.dtype == np.float32
        rows = [([row, 2 if row < 9 else 2.5], row % 2) for row in range(12)]
        assert load(lambda: rows, inputs="arrays").train.stored.dtype == np.float32


def test_a_setting_is_named_as_a_key_or_as_a_flag():
    keys = {"skip_unreadable": True, "groups": r"p(\d)`", "ignore_classes": [-1, "a b"]}
    message = ", ".join([*map(setting, keys, keys.values()), setting("groups", False), "`subset`"])
    assert message.startswith("`skip_unreadable = true` under [evaluator], ")
    assert with_flags(message) == (
        r"--skip-unreadable, --groups 'p(\d)`', --ignore-classes=-1 --ignore-classes 'a b', "
        "--no-groups, --subset"
    )


def _with_copies(root):
    shutil.copy(write_folder(root, 30) / "red" / "2.png", root / "blue" / "also.png")
    return root, {}


def _validated_on_itself(root):
    shutil.copytree(write_folder(root / "train"), root / "val")
    write_folder(root / "test", 3, ["blue", "green", "red"], 12)
    return root, {"validation": 0.3}


def _with_pages_and_transparency(root):
    more = {"save_all": True, "append_images": [Image.fromarray(PIXELS[1])]}
    save(write_folder(root) / "red" / "stack.tif", NOISE[0], **more)
    save(
        root / "red" / "white.png", np.dstack([np.full((8, 8, 3), 255, np.uint8), NOISE[1, ..., 0]])
    )
    return root, {}


def _with_patients(root):
    return write_table(root, "patient", lambda _, who: who), {}


def _with_named_patients(root):
    return write_table(root, "patient", lambda _, who: who), {"groups": "patient", "subset": 60}


def _with_integers(root):
    np.savez(root / "a.npz", x=NOISE[:90, 0, 0], y=LABELS - 1)
    return root / "a.npz", {"inputs": "arrays", "accept": "negative"}


def _with_a_setting_without_effect(root):
    write_folder(root / "train")
    write_folder(root / "val", 6, start=12)
    return root, {"validation": 0.3, "image_size": 8}


class TestStoredSearches:
    """Each digest is what an earlier release made of that data."""

    @pytest.mark.parametrize(
        ("write", "digest"),
        [
            (_with_named_patients, "57e86d27434be19b"),
            (_with_integers, "0a4f2e57550e8052"),
            (_with_a_setting_without_effect, "6c65c7557466b6c9"),
        ],
    )
    def test_sound_data_has_the_digest_that_it_had(self, tmp_path, write, digest):
        data, settings = write(tmp_path)
        splits = load(data, f"images {digest}", **settings)
        assert splits.digest == digest and "stored search" not in describe(splits)

    def test_data_that_was_misread_is_read_as_for_a_new_search(self, tmp_path):
        data, old = _with_copies(tmp_path)[0], "c0efd7bd0eb234ef"
        splits = load(data, f"images {old}")
        assert splits.digest == load(data).digest != old
        assert "an earlier release misread the data" in describe(splits)

    @pytest.mark.parametrize(
        ("write", "digest"),
        [
            (_validated_on_itself, "e571a28d813012ec"),
            (_with_pages_and_transparency, "a68fae449c56aaba"),
            (_with_patients, "41210f87aa67c3ba"),
        ],
    )
    def test_data_that_is_now_refused_names_a_warm_start(self, tmp_path, write, digest):
        data, settings = write(tmp_path)
        with pytest.raises(InputError, match=r"cannot go on .* --warm-start"):
            load(data, f"images {digest}", **settings)

    def test_a_refusal_that_is_settled_without_a_change_lets_it_resume(self, tmp_path):
        data, _ = _with_patients(tmp_path)
        assert load(data, "images", groups=False).digest == "41210f87aa67c3ba"
