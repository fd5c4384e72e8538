"""Time `predict` with exact and with shared scoring: python -m benchmarks.scoring_worker RUN ROUNDS."""

import json
import sys
import time

import stocklstm
from benchmarks.turns import order_in_round


def seconds_to_predict(run: stocklstm.Run, start: str, scoring: str) -> float:
    started = time.perf_counter()
    stocklstm.predict(run, start=start, overrides={"data.scoring": scoring})
    return time.perf_counter() - started


def main(folder: str, rounds: str) -> None:
    run = stocklstm.Run(folder)
    data = run.summary["data"]
    seconds_to_predict(run, data["last_date"], "shared")  # the first call also imports, and loads the kernel
    seconds: dict[str, list[float]] = {"exact": [], "shared": []}
    for number in range(int(rounds)):
        for scoring in order_in_round(seconds, number):
            seconds[scoring].append(seconds_to_predict(run, data["split"]["test_start"], scoring))
    print(f"\n{json.dumps(seconds)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
