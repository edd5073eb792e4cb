from benchmarks.soak import soak


def test_a_short_soak_finds_nothing_lost_doubled_or_miscredited(tmp_path):
    assert "all accounted for" in soak(tmp_path, kills=8, seed=0)
