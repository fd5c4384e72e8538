"""A worker that scores a run's test period as `report` does, timed from the loaded checkpoint.

It also runs against the earlier commit, where the module and one method have other names.
"""

import json
import sys
import time

import stocklstm

scoring = sys.modules[stocklstm.predict.__module__]
with scoring.ensemble([], sys.argv[1:]) as members:
    samples, started = members[0].data.samples, time.perf_counter()
    end_rows = samples.end_rows if hasattr(samples, "end_rows") else samples.ends
    scoring.as_frame(scoring.scored_tables(members, end_rows("test")))
    print(f"\n{json.dumps({'seconds': time.perf_counter() - started})}")
