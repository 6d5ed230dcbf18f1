"""Whole logs of the engines that cannot be run here, in the shape that their source prints."""

from support import LOGS, ending, report_of


def test_a_conversion_has_progress_and_an_end():
    under_way = (LOGS / "convert.log").read_bytes()
    report = report_of(under_way)
    assert (report["task"], ending(report)) == ("convert", ("incomplete", None))
    assert report["progress"] == {"done": 525_000_000, "total": 2_470_000_000, "unit": "bytes"}
    assert ending(report_of(under_way, "\nINFO:hf-to-gguf:Model successfully exported to w.gguf\n")) == (
        "succeeded",
        None,
    )
