import ast
import json

import pandas as pd
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode
from training_support import CELL, DARTS_NORMAL, DARTS_REDUCTION

from evaluators.architectures import mobile, nb201, transnas_macro, transnas_micro
from evaluators.trainer.networks import BUILDERS
from evaluators.trainer.proxies.size import count_flops, count_parameters

EVERY_DARTS_OPERATION = (
    "|skip_connect~0|sep_conv_5x5~1|+|avg_pool_3x3~0|dil_conv_5x5~1|"
    "+|dil_conv_3x3~1|skip_connect~2|+|max_pool_3x3~0|sep_conv_3x3~4|"
)
AWKWARD = [
    ("nb201", CELL),
    ("nb201", "|none~0|+|none~0|nor_conv_1x1~1|+|none~0|none~1|none~2|"),
    ("nb101", "0100:input+output"),
    ("nb101", "0101100101000010000100000:input+maxpool3x3+conv3x3-bn-relu+conv1x1-bn-relu+output"),
    ("darts", f"3:{EVERY_DARTS_OPERATION}:{EVERY_DARTS_OPERATION}"),
    ("transnas-micro", "64-41414-0_13_212"),
    ("transnas-macro", "64-4321-basic"),
]


def parameters(space, arch, classes):
    with torch.device("meta"):
        return count_parameters(BUILDERS[space](arch, 3, classes))


@pytest.mark.parametrize(("space", "arch"), AWKWARD)
@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 7, 10)])
def test_any_image_shape_width_and_number_of_classes(space, arch, shape):
    network = BUILDERS[space](arch, shape[0], 3, width=7)
    logits = network(torch.randn(2, *shape))
    logits.sum().backward()
    assert logits.shape == (2, 3)
    assert logits.isfinite().all()


@pytest.mark.parametrize(("space", "arch"), [AWKWARD[i] for i in (0, 3, 5, 6)])
def test_width_and_depth_scale_a_network(space, arch):
    small, wide, deep = (
        count_parameters(BUILDERS[space](arch, 3, 10, width=width, depth=depth))
        for width, depth in ((6, 1), (12, 1), (6, 2))
    )
    assert small < min(wide, deep)


@pytest.mark.parametrize(
    "indices",
    [(1, 1, 1, 1, 1, 1), (4, 0, 3, 1, 4, 3), (2, 4, 0, 0, 3, 2), (2, 3, 0, 4, 1, 1), (2,) * 6],
)
def test_nb201_counts_follow_the_published_formulas(indices):
    n3, n1, pools = (indices.count(operation) for operation in (2, 3, 4))
    arch = str(nb201.from_naslib(indices))
    network = BUILDERS["nb201"](arch, 3, 10)
    assert count_parameters(network) == 73_306 + 243_040 * n3 + 28_000 * n1
    assert parameters("nb201", arch, 100) == count_parameters(network) + 65 * 90
    flops = 7_943_872 + 35_819_520 * n3 + 4_362_240 * n1 + 1_290_240 * pools
    assert count_flops(network, torch.zeros(1, 3, 32, 32)) == flops


def test_nb201_flops_on_smaller_images_are_suite_zeros(shared):
    table = pd.read_csv(shared / "tables" / "nb201-imagenet16-13proxies.csv.gz", nrows=3)
    for arch, flops in zip(table["arch"], table["proxy:flops"], strict=True):
        counted = count_flops(BUILDERS["nb201"](arch, 3, 120), torch.zeros(1, 3, 16, 16))
        assert counted / 1e6 == pytest.approx(flops, rel=5e-7)  # the table keeps seven digits


def test_nb101_parameter_counts_are_the_benchmarks(shared):
    table = pd.read_csv(shared / "formats" / "nb101-30cells.csv.gz", dtype={"adjacency": str})
    cells = table.drop_duplicates("hash")
    assert len(cells) == 30
    for cell in cells.itertuples():
        arch = f"{cell.adjacency}:{cell.operations.replace(',', '+')}"
        assert parameters("nb101", arch, 10) == cell.trainable_parameters


@pytest.mark.parametrize("shape", [(3, 9, 14), (2, 50), (1, 1, 1)])
@pytest.mark.parametrize(
    "arch",
    ["8s2-2x8f1k3s1-2x12f2k5s2-1x12e1k3s1-2x16e4k5s3", "8s1-2x8f1k3p2-2x12f2k5p2-2x16e4k5p3"],
)
def test_a_mobile_network_has_the_size_that_its_notation_counts(shape, arch):
    network, notation = BUILDERS["mobile"](arch, shape[0], 5, len(shape) - 1), mobile.parse(arch)
    with FlopCounterMode(display=False) as counter:
        assert network(torch.randn(2, *shape)).shape == (2, 5)
    assert count_parameters(network) == notation.params(shape[0], 5, len(shape) - 1)
    counted = counter.get_flop_counts()["Global"][torch.ops.aten.convolution]
    assert counted == 2 * 2 * notation.multiply_adds(shape)


def test_the_darts_papers_network_has_its_3_3_million_parameters():
    assert parameters("darts", f"20:{DARTS_NORMAL}:{DARTS_REDUCTION}", 10) == 3_349_342


@pytest.mark.parametrize(
    ("space", "notation"), [("macro", transnas_macro), ("micro", transnas_micro)]
)
def test_transnas_parameter_counts_are_suite_zeros(shared, space, notation):
    file = shared / "formats" / f"zc_transbench101_{space}.early_subset.json"
    for key, row in list(json.loads(file.read_bytes())["class_object"].items())[:12]:
        arch = str(notation.from_naslib(ast.literal_eval(key)))
        assert parameters(f"transnas-{space}", arch, 100) == round(row["params"]["score"] * 1e6)
