import random

import pytest
from pydantic import ValidationError

from evaluators.architectures import mobile
from evaluators.errors import InputError
from evo.spaces import SpaceSettings, build_space, narrowings
from evo.strategies.breeding import Breeder

NETWORK = "16s1-1x16f1k3s1-2x24e4k5s2"


def settings(**options):
    return SpaceSettings(name="mobile", **options)


def test_the_notation_reads_back():
    network = mobile.parse(" 16s1 - 1x16f1k3s1 - 2x24e4k5s2 ")
    assert str(network) == NETWORK
    assert [(b.inputs, b.stride, b.is_residual) for b in network.blocks()] == [
        (16, 1, True),
        (16, 2, False),
        (24, 1, True),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2x24e4k5s2", "begin with the stem"),
        ("16s1", "number of stages 0"),
        ("16s1-2x24k5", "written like"),
        ("16s1-2x24e4k4s1", "kernel 4"),
        ("16s1-2x8e4k3s1", "narrower"),
        ("16s1-1x16f1k3s1-2x256e4k5s2", "outside the space: the width 256"),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(InputError, match=message):
        build_space(settings()).validate(text)


def test_like_stages_in_a_row_are_one_deeper_stage():
    one, two, strided = (
        mobile.parse(f"8s1-{stages}").identity()
        for stages in ("3x16e2k3s2", "1x16e2k3s2-2x16e2k3s1", "1x16e2k3s2-2x16e2k3s2")
    )
    assert one == two != strided


def test_every_candidate_is_under_the_limit_and_random_ones_come_near_it():
    breeder, rng = Breeder(build_space(settings(max_params=20_000)), set()), random.Random(0)
    drawn = [proposal.config for proposal in breeder.random(30, rng)]
    bred = [p.config for p in breeder.offspring(drawn, 30, rng) + breeder.mutants(drawn, 30, rng)]
    sizes = [mobile.parse(config["arch"]).params(1, 1) for config in drawn + bred]
    assert max(sizes) <= 20_000
    assert sorted(sizes[:30])[15] > 10_000


def test_a_small_space_is_searched_to_its_end():
    space = build_space(settings(stages=1, depth=1, max_width=12, kernels=[3], strides=[2]))
    # Three pairs of widths, two kinds of block and four expansions.
    assert len(Breeder(space, set()).random(99, random.Random(0))) == 24
    assert len(list(space.configs())) == 24


def test_the_distance_grows_with_the_change():
    space = build_space(settings())
    others = [NETWORK.replace("x24", f"x{width}") for width in (24, 32, 64, 128)]
    found = space.graph_distances([{"arch": NETWORK}], [{"arch": a} for a in others])[0].tolist()
    assert found[0] == 0 and found == sorted(set(found))


def test_options_are_checked_and_may_only_widen():
    with pytest.raises(ValidationError, match="smallest network"):
        settings(max_params=100)
    with pytest.raises(ValidationError, match="kernels must be among"):
        settings(kernels=[4])
    assert narrowings(settings(max_params=9000), settings(max_width=256)) == []
    assert narrowings(settings(), settings(kernels=[3], max_params=9000)) == [
        "the kernel can no longer be 5",
        "max_params now leaves out more networks",
    ]


def test_pooling_is_another_network_unless_there_is_nothing_to_pool():
    assert str(mobile.parse("8s1-1x8f1k3p1-2x16f1k3p2")) == "8s1-1x8f1k3s1-2x16f1k3p2"
    one, two, strided = (
        mobile.parse(f"8s1-{stages}").identity()
        for stages in ("2x16f1k3p2", "1x16f1k3p2-1x16f1k3s1", "2x16f1k3s2")
    )
    assert one == two != strided
    space = build_space(settings(downsampling=["stride", "pool"]))
    pooled = NETWORK.replace("k5s2", "k5p2")
    assert space.graph_distances([{"arch": NETWORK}], [{"arch": pooled}])[0, 0] > 0
    with pytest.raises(InputError, match="outside the space: the downsampling pool"):
        build_space(settings()).validate(pooled)
    assert narrowings(settings(), settings(downsampling=["pool"])) == [
        "the downsampling can no longer be stride"
    ]


@pytest.mark.parametrize(
    ("ways", "endings"), [(["pool"], {"s1", "p2"}), (["pool", "stride"], {"s1", "s2", "p2"})]
)
def test_breeding_and_listing_give_the_same_ways_to_downsample(ways, endings):
    space = build_space(settings(stages=1, depth=1, max_width=8, kernels=[3], downsampling=ways))
    listed = [config["arch"] for config in space.configs()]
    assert {arch[-2:] for arch in listed} == endings
    assert len(listed) == len(set(listed)) == 2 * 8 * len(endings)
    breeder, rng = Breeder(space, set()), random.Random(0)
    bred = breeder.mutants([{"arch": "8s1-1x8f1k3s1"}], 99, rng) + breeder.random(99, rng)
    assert {proposal.config["arch"] for proposal in bred} == set(listed)
