import pytest
from crsp_frames import legacy_sample


@pytest.fixture(scope="session")
def legacy(tmp_path_factory):
    return legacy_sample(tmp_path_factory.mktemp("crsp"))
