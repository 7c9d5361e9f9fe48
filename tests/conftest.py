import os
import tempfile
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seeded_weights():
    """A test's random weights do not depend on which tests ran before it."""
    torch.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def private_cache():
    """Keep tests, and the processes they start, out of the user's cache."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("HETNB_CACHE", folder)
        yield Path(folder)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real public data, which is not part of the repository."""
    folder = Path(os.environ.get("HETNB_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the real data is absent; set HETNB_TEST_DATA to its folder")
    return folder
