"""The order in which arms are built and sampled, read from a log that the arms keep."""

import gc
from collections import Counter
from contextlib import contextmanager

import pytest
from scipy.stats import chisquare

from labkit.errors import UsageError, WrongResult
from labkit.measure.interleave import interleave
from labkit.measure.stats import AGAIN, Comparison


class Bench:
    """Stands in for a Gpu. Its timers count all calls, so a sample tells when it was taken."""

    def __init__(self):
        self.builds, self.open, self.calls = [], False, 0

    @contextmanager
    def scope(self):
        self.builds.append([])
        self.open = True
        try:
            yield self
        finally:
            self.open = False

    def arm(self, name):
        def build(scope):
            scope.builds[-1].append(name)
            block = len(scope.builds) - 1

            def timer():
                assert self.open
                self.calls += 1
                return {"when": self.calls, "built_in": block, "code": name, "collecting": gc.isenabled()}

            return timer

        return build

    def run(self, seed=0, **options):
        table = interleave(self, {name: self.arm(name) for name in "bac"}, seed=seed, warm_ms=0, **options)
        return table.sort_values("when", ignore_index=True)


def test_every_round_samples_each_arm_once_and_the_first_arm_again():
    table = Bench().run(replicates=6, rounds=3)
    assert len(table) == 6 * 3 * 4
    for _, round_ in table.groupby(["block", "round"]):
        assert dict(zip(round_.arm, round_.code, strict=True)) == {
            "a": "a",
            "b": "b",
            "c": "c",
            "b" + AGAIN: "b",
        }
        assert round_.when.max() - round_.when.min() == 3


def test_every_block_builds_its_arms_afresh_and_discards_their_first_samples():
    bench = Bench()
    table = bench.run(replicates=6, rounds=2)
    assert [sorted(built) for built in bench.builds] == [["a", "b", "b", "c"]] * 6
    assert len(set(map(tuple, bench.builds))) > 1
    assert (table.built_in == table.block).all()
    assert table.groupby("block").when.min().tolist() == [12 * block + 5 for block in range(6)]


def test_the_seed_fixes_the_order():
    first, again, other = (Bench().run(seed).arm.tolist() for seed in (1, 1, 2))
    assert first == again != other


def test_all_orders_are_equally_likely():
    orders = Counter(Bench().run(replicates=6, rounds=100).groupby(["block", "round"]).arm.agg(tuple))
    assert len(orders) == 24
    assert chisquare(list(orders.values())).pvalue > 0.001


def test_plain_numbers_make_a_table_that_a_comparison_reads():
    arms = {"slow": lambda _: lambda: 6.0, "fast": lambda _: lambda: 2.0}
    table = interleave(Bench(), arms, seed=0, warm_ms=0)
    assert list(table.arm.unique()) == ["slow", "fast", "slow" + AGAIN]
    assert Comparison(table).ratio("slow", "fast").value == 3


def test_collection_pauses_while_sampling_and_resumes_after_a_wrong_result():
    def wrong():
        raise WrongResult("wrong")

    bench = Bench()
    assert not bench.run().collecting.any()
    with pytest.raises(WrongResult):
        interleave(bench, {"a": lambda _: wrong}, seed=0)
    assert gc.isenabled() and not bench.open


@pytest.mark.parametrize("options", [{"replicates": 5}, {"rounds": 0}])
def test_too_little_for_an_interval_is_refused(options):
    with pytest.raises(UsageError):
        Bench().run(**options)
