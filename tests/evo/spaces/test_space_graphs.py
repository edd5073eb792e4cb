import random

import numpy as np
import pytest

from evaluators.architectures import nb201
from evo.spaces import DistanceSettings, SpaceSettings, build_space
from evo.spaces.builtin import NAMES
from evo.strategies.breeding import Breeder

CELL = "+".join(["|sep_conv_3x3~0|skip_connect~1|"] * 4)
FORMS = ["separable", "full"]


def distance(name, a, b, **settings):
    space = build_space(SpaceSettings(name=name))
    return space.graph_distances([{"arch": a}], [{"arch": b}], DistanceSettings(**settings))[0, 0]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", NAMES)
def test_every_built_in_space_has_distances(name, form):
    space, rng = build_space(SpaceSettings(name=name)), random.Random(3)
    configs = [proposal.config for proposal in Breeder(space, set()).random(4, rng)]
    matrix = space.graph_distances(configs, configs, DistanceSettings(form=form))
    assert (matrix == matrix.T).all()
    assert ((matrix > 0) != np.eye(4, dtype=bool)).all()


def test_features_follow_the_settings_of_each_call():
    space, rng = build_space(SpaceSettings(name="darts")), random.Random(0)
    configs = [space.sample(rng) for _ in range(2)]
    found = []
    for settings in (None, DistanceSettings(epsilon=1), DistanceSettings(eta=0), None):
        a, b = space.graph_features(configs, settings)
        found.append(np.abs(a - b).sum())
        assert space.graph_distances(configs, configs, settings)[0, 1] == pytest.approx(found[-1])
    assert len(set(found)) == 3


def test_dead_edges_are_no_part_of_the_graph():
    none, conv, pool = "none", "nor_conv_3x3", "avg_pool_3x3"
    one_conv = str(nb201.Cell((pool, none, none, conv, none, pool)))
    one_pool = str(nb201.Cell((none, none, none, pool, none, none)))
    disconnected = str(nb201.Cell((conv, conv, conv, none, none, none)))
    for other in (one_pool, disconnected):
        assert distance("nb201", one_conv, other, form="full", eta=0) == pytest.approx(1 / 6)


@pytest.mark.parametrize("form", FORMS)
def test_depth_enters_the_darts_chain(form):
    shallow, deep = (f"{depth}:{CELL}:{CELL}" for depth in (5, 10))
    assert distance("darts", shallow, deep, form=form) == pytest.approx(0.5 * 0.05)


@pytest.mark.parametrize("form", FORMS)
def test_a_darts_cell_weighs_by_its_share_of_the_chain(form):
    other = CELL.replace("skip_connect", "max_pool_3x3")
    base = f"10:{CELL}:{CELL}"
    normal = distance("darts", base, f"10:{other}:{CELL}", form=form, eta=0.9)
    reduction = distance("darts", base, f"10:{CELL}:{other}", form=form, eta=0.9)
    assert normal == pytest.approx(4 * reduction) and reduction > 0


@pytest.mark.parametrize("form", FORMS)
def test_a_macro_module_costs_half_for_each_of_stride_and_width(form):
    assert distance("transnas-macro", "64-2311-basic", "64-2411-basic", form=form) == 0.5 * 0.5 / 4


def test_genes_alone_have_no_graph():
    space = build_space(SpaceSettings(genes={"x": {"choices": [1, 2]}}))
    assert not space.has_graph
    assert space.graph_distances([{"x": 1}], [{"x": 2}]).tolist() == [[0]]


def test_only_the_full_form_sees_which_operation_sits_where():
    a, b = "64-41414-3_00_010", "64-41414-1_00_030"
    assert distance("transnas-micro", a, b) == 0 < distance("transnas-micro", a, b, form="full")
