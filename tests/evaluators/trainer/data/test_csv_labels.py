"""Labels from a CSV, signals and arrays, and groups."""

import numpy as np
import pytest
import torch
from image_files import LABELS, NAMES, PIXELS, load, write_folder
from PIL import Image
from scipy.io import wavfile
from torch.utils.data import Subset, TensorDataset

from evaluators.errors import InputError
from evaluators.trainer.data.errors import OtherKind
from evaluators.trainer.data.holding_out import by_group
from evaluators.trainer.data.pictures import median_size
from evaluators.trainer.data.settings import DataSettings
from evaluators.trainer.data.splits import describe, open_source

ROWS = [(f"{row:03}.png", NAMES[LABELS[row]]) for row in range(12)]
WAVES = np.random.default_rng(0).normal(size=(30, 2, 16)).astype(np.float32)


@pytest.fixture
def table(tmp_path):
    """Writes labels.csv beside a folder of twelve pictures."""
    (tmp_path / "pictures").mkdir()
    for row, (name, _) in enumerate(ROWS):
        Image.fromarray(PIXELS[row]).save(tmp_path / "pictures" / name)

    def write(header="file,label", line="{name},{label}", end="", file="labels.csv", rows=ROWS):
        lines = [
            line(n) if callable(line) else line.format(name=name, label=label, n=n, odd=n % 2)
            for n, (name, label) in enumerate(rows)
        ]
        (tmp_path / file).write_text("\n".join([header, *lines, end]), "utf-8", newline="")
        return tmp_path / file

    return write


def by_row(data):
    """The targets, in the order of the files."""
    return data.load_everything().targets.tolist()


class TestForms:
    @pytest.mark.parametrize(
        ("header", "line"),
        [
            ("\ufefffile;label\r", "{name};{label}\r"),
            ("Our birds,\nexported,today\n\nClass , Image", ' {label} ,"pictures/{name}"'),
            ("", "{name}\t{label}"),
            ("", "{name} {label}"),
            (",id,label,note", '{n},{n},{label},"a, b"'),
            ("path,label,", r"C:\Users\ann\pictures\{name},{label},"),
        ],
    )
    def test_however_it_is_saved_the_data_is_the_same(self, table, header, line):
        clean = load(table())
        assert (by_row(clean), clean.source.classes) == (LABELS[:12].tolist(), NAMES)
        assert np.array_equal(load(table(), image_size=8).load_everything().read(), PIXELS[:12])
        assert load(table(header, line)).digest == clean.digest

    def test_order_repeats_spelling_and_one_column_a_class_change_nothing(self, table):
        clean = load(table()).digest
        assert load(table(rows=[*ROWS[::-1], ROWS[0]])).digest == clean
        assert load(table(rows=[(ROWS[0][0], "Blue"), *ROWS[1:]])).digest == clean
        marked = table("file,blue,café,red", lambda n: f"{n}," + ("1,0,0", ",x,", "0,0,1")[n % 3])
        assert load(marked).digest == clean

    def test_a_column_of_0_and_1_beside_the_label_is_no_class(self, table):
        data = load(table("file,label,indoors", lambda n: f"{n},{n % 2},{int(n == 4)}"))
        assert (data.source.classes, by_row(data)) == (["0", "1"], [0, 1] * 6)

    def test_numbered_classes_are_not_taken_for_numbered_files(self, table):
        data = load(table("label,id", lambda n: f"{(2, 10, 1)[n % 3]}.0,{n}"))
        assert (data.source.classes, by_row(data)[:3]) == (["1", "2", "10"], [1, 2, 0])

    def test_a_column_or_several_tables_give_the_split(self, table, tmp_path):
        parts = ["train"] * 7 + ["Valid"] * 3 + ["test"] * 2
        data = load(table("file,label,Split", lambda n: ",".join([*ROWS[n], parts[n]])))
        assert [len(part) for part in (data.train, data.validation, data.load_test())] == [7, 3, 2]
        tables = [table(file="train.csv", rows=ROWS[:7]), table(file="val.csv", rows=ROWS[7:10])]
        assert load(tmp_path / "pictures", labels=tables).digest == data.digest

    def test_what_is_left_out_is_named(self, table):
        rows = [("gone.png", "red"), (ROWS[0][0], "N.A."), *ROWS[2:]]
        said = describe(load(table(rows=rows), skip_unreadable=True))
        assert "line 2: 'gone.png'" in said and "001.png" in said
        assert "1 row with no label" in said and "train: 7 images" in said

    @pytest.mark.parametrize(
        ("written", "settings", "message"),
        [
            ({"end": "gone.png,red"}, {}, "1 row of .* with no file.* line 14: 'gone.png'"),
            ({"end": "000.png,red"}, {}, "line 2 and in .* line 14, with different labels"),
            ({"end": "total"}, {}, "line 14: 1 cells where the header has 2"),
            (
                {"line": lambda n: ",".join(ROWS[n]).replace("2.png,", '2.png,"')},
                {},
                "line 4: a quote",
            ),
            ({"line": "x{name},{label}"}, {}, "one that names pictures"),
            ({"header": "file,age,sex", "line": "{name},{n},f"}, {}, 'target = "sex"'),
            ({}, {"target": "lable"}, "Did you mean 'label'"),
            ({}, {"task": "regression"}, "line 2, column 'label': 'blue' is not a number"),
            ({"line": '{name},"1,50{odd}"'}, {"task": "regression"}, "ambiguous"),
            (
                {"header": "file,label,set", "line": "{name},{label},train", "end": "1,a,b"},
                {},
                "'b'",
            ),
        ],
    )
    def test_a_mistake_is_named(self, table, written, settings, message):
        with pytest.raises(InputError, match=message):
            load(table(**written), **settings)

    def test_a_name_that_two_files_have_is_refused_unless_its_part_tells(self, table, tmp_path):
        (tmp_path / "pictures").rename(tmp_path / "train")
        (tmp_path / "test").mkdir()
        Image.new("RGB", (8, 8)).save(tmp_path / "test" / "000.png")
        with pytest.raises(InputError, match=r"'000\.png' could be"):
            load(table())
        data = load(table(file="train.csv"), image_size=8)
        assert np.array_equal(data.load_everything().read(), PIXELS[:12])

    def test_other_kinds_of_data_name_the_settings_that_read_them(self, table, tmp_path):
        file, settings = table(line="{name},{n}.5"), {}
        for wanted in ({"labels": str(file)}, {"task": "regression"}):
            with pytest.raises(OtherKind) as refusal:
                load(tmp_path, **settings)
            assert refusal.value.settings == wanted
            settings |= wanted
        assert len(load(tmp_path, **settings).train) == 10

    def test_of_two_tables_that_could_have_the_labels_none_is_chosen(self, table, tmp_path):
        table(file="birds.csv"), table(file="sites.csv")
        with pytest.raises(InputError, match=r"one of birds\.csv, sites\.csv") as refusal:
            load(tmp_path)
        assert not isinstance(refusal.value, OtherKind)

    def test_the_usual_size_of_the_pictures_is_known_without_loading_them(self, table, tmp_path):
        Image.new("RGB", (50, 70)).save(tmp_path / "pictures" / "000.png")
        assert median_size(open_source(DataSettings(data=table())).train.files) == (8, 8)


class TestTargets:
    def test_numbers_may_have_decimal_commas_and_be_several(self, table):
        file = table("file;Mass (kg);age", "{name};{n},5;{odd}")
        data = load(file, task="regression", target=["mass (kg)", "age"])
        assert data.source.classes == ["Mass (kg)", "age"]
        assert by_row(data) == [[n + 0.5, n % 2] for n in range(12)]

    @pytest.mark.parametrize(
        ("header", "cells"),
        [
            ("tags", ["cat dog", "dog", ""]),
            ("tags", ["dog; cat", "dog", "N/A"]),
            ("tags", ["\"['cat', 'dog']\"", "['dog']", "[]"]),
            ("cat,dog", ["1,1", "0,1", "0,0"]),
            ("cat,dog", ["TRUE,yes", ",1.0", "False,no"]),
        ],
    )
    def test_several_labels_in_any_usual_form(self, table, header, cells):
        data = load(table(f"file,{header}", lambda n: f"{n},{cells[n % 3]}"), task="labels")
        assert data.source.classes == ["cat", "dog"]
        assert by_row(data) == [[1, 1], [0, 1], [0, 0]] * 4

    def test_several_labels_may_take_a_row_each(self, table):
        data = load(table(end="000.png,light red"), task="labels")
        assert data.source.classes == ["blue", "café", "light red", "red"]
        assert by_row(data)[:2] == [[1, 0, 1, 0], [0, 1, 0, 0]]

    def test_validation_spans_the_range_of_a_number(self, tmp_path):
        np.savez(tmp_path / "a.npz", x=PIXELS, y=np.arange(90) / 9)
        held = load(tmp_path / "a.npz", task="regression").validation.targets[:, 0]
        assert np.bincount(held.astype(int)).tolist() == [2] * 10


class TestSignals:
    def test_channels_may_come_first_or_last_in_an_array_or_in_files(self, tmp_path):
        labels = np.arange(30) // 15
        np.savez(tmp_path / "first.npz", x=WAVES, y=labels)
        np.savez(tmp_path / "last.npz", signals=WAVES.transpose(0, 2, 1).astype(float), y=labels)
        for row, wave in enumerate(WAVES):
            (tmp_path / "files" / str(labels[row])).mkdir(parents=True, exist_ok=True)
            np.save(tmp_path / "files" / str(labels[row]) / f"{row:02}.npy", wave)
        found = [load(tmp_path / n, inputs="signals") for n in ("first.npz", "last.npz", "files")]
        assert len({data.digest for data in found}) == 1 and found[0].train.shape == (2, 16)

    def test_unequal_lengths_are_refused_or_cut_and_padded(self):
        def ragged():
            return [(np.full(3 + row % 3, 1 + row // 3, np.uint8), row // 6) for row in range(12)]

        with pytest.raises(InputError, match="signal 1 is 4 long, and the others 3"):
            load(ragged, inputs="signals")
        stored = load(ragged, inputs="signals", length=4).load_everything().read()
        assert stored[:3, :, 0].tolist() == [[1, 1, 1, 0], [1, 1, 1, 1], [1, 1, 1, 1]]

    def test_recordings_of_any_depth_and_rate_are_read_alike(self, tmp_path):
        def tone(rate):
            return np.sin(np.arange(rate // 10) * 2 * np.pi * 200 / rate) / 2

        forms = [
            (8000, tone(8000).astype(np.float32)),
            (8000, (tone(8000) * 128 + 128).astype("u1")),
        ]
        forms.append((16000, (tone(16000) * 2**15).astype(np.int16)))
        for name in ("a", "b"):
            (tmp_path / name).mkdir()
            for number, form in enumerate(forms):
                wavfile.write(tmp_path / name / f"{number}.wav", *form)
        with pytest.raises(OtherKind, match='inputs = "signals"'):
            load(tmp_path)
        stored = load(tmp_path, inputs="signals", conflicts="keep").load_everything().read()
        assert np.abs(stored[:, :, 0] - tone(8000))[:, 20:-20].max() < 0.01

    @pytest.mark.parametrize("shape", [(7,), (5, 2, 3, 4)])
    def test_arrays_keep_their_shape(self, tmp_path, shape):
        np.savez(
            tmp_path / "a.npz",
            x=np.random.default_rng(0).normal(size=(30, *shape)),
            y=np.arange(30) % 2,
        )
        assert load(tmp_path / "a.npz", inputs="arrays").train.shape == shape


class TestGroups:
    def test_whole_groups_are_held_out_in_the_classes_proportions(self):
        rng = np.random.default_rng(0)
        groups = rng.integers(200, size=3000)
        classes = np.digitize(groups, [140, 190])
        held = by_group(classes, groups, 0.2, rng)
        assert not set(groups[held]) & set(groups[~held])
        assert [held[classes == c].mean() for c in range(3)] == pytest.approx([0.2] * 3, abs=0.06)

    def test_few_large_groups_leave_each_class_on_both_sides_if_they_can(self):
        groups = np.arange(50) // 10
        classes = groups // 2  # the last has one group only
        held = by_group(classes, groups, 0.2, np.random.default_rng(0))
        assert np.bincount(classes[held], minlength=3).tolist() == [10, 10, 0]

    def test_every_source_can_name_them(self, table, tmp_path):
        groups = np.arange(12) // 3
        np.savez(tmp_path / "a.npz", x=PIXELS[:12], y=LABELS[:12], patient=groups)
        dataset = TensorDataset(
            torch.tensor(PIXELS[11::-1].copy()), torch.tensor(LABELS[11::-1].copy())
        )
        dataset.patient = groups[::-1]
        for row, group in enumerate(groups):
            write_folder(tmp_path / "tree", 1, [f"{name}/p{group}" for name in NAMES], row)
        file = table("file,label,Patient", lambda n: ",".join([*ROWS[n], str(groups[n])]))
        (tmp_path / "tree/blue/p0/-broken.png").write_text("shifts the rows")
        for data, name in (
            (tmp_path / "a.npz", "patient"),
            (lambda: Subset(dataset, range(11, -1, -1)), "patient"),
            (file, "patient"),
            (tmp_path / "tree", r"/p(\d)/"),
        ):
            splits = load(data, groups=name, image_size=8, skip_unreadable=True)
            rows = [list(map(bytes, PIXELS)).index(bytes(one)) for one in splits.validation.read()]
            assert len(rows) == 3 and len(set(groups[rows])) == 1
            assert "groups: 3 to train on, and 1 others" in describe(splits)

    def test_a_split_of_the_users_own_that_a_group_straddles_is_refused(self, tmp_path):
        arrays = {"x_val": PIXELS[:3], "y_val": LABELS[:3], "val_site": [90, 91, 89]}
        np.savez(tmp_path / "a.npz", x=PIXELS, y=LABELS, site=np.arange(90), **arrays)
        with pytest.raises(InputError, match="the train and val sets share 1 group: 89"):
            load(tmp_path / "a.npz", groups="site")
