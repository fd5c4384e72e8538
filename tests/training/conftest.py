import pytest
from planted import plant
from resuming import HARD

import stocklstm


@pytest.fixture
def fit(small_file):
    """Starts or continues the run `name` of HARD and `options`. `interrupt` holds the arguments of an `Interrupt`."""

    def run(options=None, *, name="run", interrupt=None):
        all_options = HARD | {"data.path": small_file, "name": name} | (options or {})
        if interrupt:
            all_options["trainer.callbacks"] = [plant("Interrupt", **interrupt)]
        return stocklstm.fit(None, all_options)

    return run
