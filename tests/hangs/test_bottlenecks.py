from pathlib import Path

from tests.hangs.test_watchdog import RUN, TWO
from tests.support import cli, command, summary
from trainkit.engine.bottlenecks import Timings, findings

LONGER = ["trainer.timeout=null", "trainer.epochs=4"]


def test_a_rank_that_computes_slowly_is_named_in_the_log_and_the_report():
    command(*TWO, *LONGER, "+model.seconds=0.15")
    for name in "train.log", "report.html":
        assert Path("run", name).read_text().count("Rank 1 is steadily slower") == 1
    assert len(summary("run")["warnings"]) == 1


def test_a_run_that_waits_for_data_says_so():
    cli(*RUN, *LONGER, "+data.train.seconds=0.005")
    assert "mostly waits for data" in Path("run/report.html").read_text()


def test_only_a_steady_delay_counts():
    def rank(waiting, data=0.0):
        return Timings([data] * 20, [0.1 - data] * 20, waiting)

    assert not findings([rank([0.01] * 20), rank([0.012] * 20)])
    assert not findings([rank([0.0, 0.06] * 10), rank([0.06, 0.0] * 10)])
    assert not findings([rank([0.0] * 20), rank([5.0] + [0.0] * 19)])
    found = findings([rank([0.06] * 20), rank([0.06] * 20), rank([0.0] * 20, data=0.06)])
    assert found.keys() == {2}
    assert "60 ms" in found[2] and "waits for its data" in found[2]
