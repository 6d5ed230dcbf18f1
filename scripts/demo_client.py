"""The client of the `server` demo: a few chats at once, a long prompt, a cancel, and a prompt that is too long.

    python scripts/demo_client.py PORT TEXT

It waits for the server of the newest run, and stops it afterwards.
"""

import http.client
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PORT, TEXT = int(sys.argv[1]), Path(sys.argv[2]).read_text()


def ask(after: float, prompt: str, tokens: int, give_up_after: int | None = None) -> None:
    """Sends a request after so many seconds, and reads its answer, or only so many bytes of it."""
    time.sleep(after)
    connection = http.client.HTTPConnection("127.0.0.1", PORT)
    body = {"prompt": prompt, "n_predict": tokens, "stream": True, "ignore_eos": True}
    connection.request("POST", "/completion", json.dumps(body))
    with connection.getresponse() as answer:
        answer.read(give_up_after)
    connection.close()


subprocess.run(["modeltop", "wait", "last", "--until", "ready"], check=True)
ask(1, TEXT[:600], 24)
ask(0.5, TEXT[:700], 40)
with ThreadPoolExecutor(8) as pool:
    pool.submit(ask, 0.5, TEXT[2000:2300], 520)
    pool.submit(ask, 1.5, TEXT[4000:4200], 420)
    pool.submit(ask, 2.5, TEXT[6000:6400], 900, give_up_after=14_000)
    pool.submit(ask, 7, TEXT[:40_000], 16)
    pool.submit(ask, 14, TEXT[9000:16_000], 60)
ask(1, TEXT[9000:16_200], 110)
time.sleep(2)
subprocess.run(["modeltop", "stop", "last"], check=True)
