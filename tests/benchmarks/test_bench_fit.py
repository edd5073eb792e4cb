import math

from benchmarks.fit.report import PLAIN, lead


def rows(machine, seed, accuracies):
    trial = {"machine": machine, "seed": str(seed), "data": "d"}
    return [trial | {"method": m, "accuracy": str(value)} for m, value in accuracies.items()]


def test_runs_of_different_machines_are_not_compared():
    apart = rows("fast", 0, {"fit": 90}) + rows("slow", 0, {"plain-20": 50})
    assert math.isnan(lead(apart, "d", "fit", PLAIN)[0])


def test_a_lead_is_over_the_closest_rival_and_whole_only_with_every_seed():
    kept = rows("fast", 0, {"fit": 90, "plain-12": 89, "plain-20": 85})
    kept += rows("slow", 1, {"fit": 70, "plain-12": 66, "plain-20": 69})
    kept += rows("slow", 2, {"fit": 70, "plain-12": 69, "plain-20": 67})
    assert lead(kept, "d", "fit", PLAIN) == (2, True)
    assert lead(kept[:-1], "d", "fit", PLAIN) == (2, False)
