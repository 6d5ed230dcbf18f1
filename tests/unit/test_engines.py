"""Whole logs of the engines that cannot be run here, in the shape that their source prints."""

import pytest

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


SWEEPS = {
    "ds4": (
        "ds4-bench: context buffers 61.20 MiB (ctx=2113, backend=cuda\nds4: Linux cuda backend set oom_score_adj=1000\n"
        "ctx_tokens,prefill_tokens,prefill_tps,gen_tokens,gen_tps,kvcache_bytes\n1024,1024,180.10,64,16.02,301\n",
        "2048,1024,170.00,64,15.50,442\n",
    ),
    "llama.cpp": (
        "main: n_kv_max = 1024, n_batch = 512, n_ubatch = 512\n| PP | TG | N_KV | T_PP s | S_PP t/s | T_TG s | S_TG t/s |\n"
        "| 512 | 128 | 0 | 2.000 | 256.00 | 8.000 | 16.00 |\n",
        "| 512 | 128 | 512 | 2.100 | 243.81 | 8.258 | 15.50 |\n",
    ),
}


@pytest.mark.parametrize("engine", SWEEPS)
def test_a_sweep_has_succeeded_only_once_its_context_is_full(engine):
    start, last_row = SWEEPS[engine]
    assert ending(report_of(start)) == ("incomplete", None)
    report = report_of(start + last_row)
    assert (report["engine"], ending(report), report["tokens_per_second"]["generation"]) == (
        engine,
        ("succeeded", None),
        15.5,
    )
