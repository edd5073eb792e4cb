"""Files built to the structure of the official ones, with made-up figures."""

import base64
import bz2
import json
import pickle
import struct

import numpy as np
import pandas as pd

from evaluators.tables.importers.nb101 import checksum

CELLS = [
    f"|{op}~0|+|none~0|skip_connect~1|+|nor_conv_1x1~0|none~1|avg_pool_3x3~2|"
    for op in ("avg_pool_3x3", "nor_conv_1x1", "nor_conv_3x3")
]
# Each split has its own thousands, so that a figure shows where it came from.
SPLITS = {"x-valid": 1000, "x-test": 2000, "ori-test": 3000}


def nb201_run(cell, seed, epochs):
    """As on CIFAR-100: the long schedule has its validation score at the last epoch only."""
    scores = {
        f"{split}@{epoch}": base + epochs + cell + (seed == 888) / 2
        for split, base in SPLITS.items()
        for epoch in range(epochs)
        if split == "ori-test" or epochs == 12 or epoch == epochs - 1
    }
    curve = dict.fromkeys(range(epochs), 2.0)
    run = dict.fromkeys(("train_acc1es", "train_losses", "train_times"), curve)
    sizes = {"params": 0.5, "flop": 15.0, "latency": [np.float64(0.25)]}
    return run | sizes | {"eval_acc1es": scores, "eval_losses": scores}


def nb201_record(cell, epochs):
    runs = {("cifar100", seed): nb201_run(cell, seed, epochs) for seed in (777, 888)}
    return {"arch_index": cell, "arch_str": CELLS[cell], "all_results": runs}


def nats_folder(folder):
    folder.mkdir()
    for cell in range(len(CELLS)):
        records = {str(epochs): nb201_record(cell, epochs) for epochs in (12, 200)}
        (folder / f"{cell:06}.pickle.pbz2").write_bytes(bz2.compress(pickle.dumps(records)))
    return folder


def nb201_content():
    cells = range(len(CELLS))
    infos = {c: {"less": nb201_record(c, 12), "full": nb201_record(c, 200)} for c in cells}
    return {"meta_archs": CELLS, "arch2infos": infos, "evaluated_indexes": set(cells)}


def transnas_content():
    def tasks(score):
        metrics = {
            "valid_top1": [score, score + 1],
            "test_top1": np.array([score + 2, score + 3], dtype=np.float32),
            "time_elapsed": [10.0, 21.0] if score < 60 else ["00:59:10", "101:00:01"],
        }
        run = {"total_epochs": 2, "model_info": {"model_params": 900}, "metrics": metrics}
        return {"jigsaw": run, "class_scene": run}

    names = ["valid_top1", "test_top1", "time_elapsed"]
    return {
        "task_list": ["class_scene", "jigsaw"],
        "metrics_dict": {"class_scene": names, "jigsaw": names},
        "info_names": ["model_params"],
        "data": {
            "macro": {"64-2311-basic": tasks(50.0), "64-4111-basic": tasks(60.0)},
            "micro": {"64-41414-3_01_213": tasks(70.0), "64-41414-1_02_333": tasks(80.0)},
        },
    }


def blackbox(folder, settings, tasks, objectives, epochs=3):
    """Three rows and seeds; `objectives` maps a name to f(task, row, seed, epoch)."""
    folder.mkdir()
    pd.DataFrame(settings).to_parquet(folder / "hyperparameters.parquet")
    axes = np.indices((len(tasks), 3, 3, epochs))
    results = np.stack([value(*axes) for value in objectives.values()], axis=-1)
    np.save(folder / "objectives_evaluations.npy", results.astype(np.float32))
    metadata = {"task_names": tasks, "objectives_names": list(objectives)}
    (folder / "metadata.json").write_text(json.dumps(metadata))
    return folder


def nb201_blackbox(folder):
    edges = [[edge.split("~")[0] for edge in cell.split("|") if "~" in edge] for cell in CELLS]
    objectives = {
        "metric_valid_error": lambda task, row, seed, epoch: 100 * task + 10 * row + seed + epoch,
        "metric_runtime": lambda task, row, seed, epoch: 1 + epoch,
        "metric_elapsed_time": lambda task, row, seed, epoch: 5 * (epoch + 1),
        "metric_params": lambda task, row, seed, epoch: row,
    }
    settings = pd.DataFrame(edges, columns=[f"hp_x{edge}" for edge in range(6)])
    return blackbox(folder, settings, ["cifar10", "cifar100"], objectives, epochs=200)


def framed(payload):
    length = struct.pack("<Q", len(payload))
    return b"".join(part + struct.pack("<I", checksum(part)) for part in (length, payload))


def nb101_payload(adjacency, operations, epochs, parameters, halfway, final):
    """`halfway` and `final` are the time, and the training, validation and test accuracy."""
    message = b""
    for values in ((0,) * 5, (epochs / 2, *halfway), (epochs, *final)):
        fields = b"".join(struct.pack("<Bd", n << 3 | 1, v) for n, v in enumerate(values, 1))
        message += bytes([1 << 3 | 2, len(fields)]) + fields
    varint = [parameters >> shift & 0x7F | 0x80 for shift in range(0, 28, 7)]
    message += bytes([2 << 3, *varint, 0])
    encoded = base64.encodebytes(message).decode()
    return json.dumps(["hash", epochs, adjacency, operations, encoded]).encode()


def nb101_payloads():
    return [
        nb101_payload("010001000", f"input,{op},output", epochs, 2_000_000, [0.5] * 4, final)
        for repeat in range(3)
        for op in ("conv3x3-bn-relu", "maxpool3x3")
        for epochs in (4, 108)
        for final in [(epochs * 10, 1.0, 0.5 + repeat / 8, 0.25)]
    ]
