import gc
import os

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["PARTITA_CACHE"] = "off"


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="the back end that the tests compile for")


@pytest.fixture(scope="session")
def device(request):
    return request.config.getoption("--device")


def pytest_collection_finish():
    gc.freeze()  # Or each full collection walks all of PyTorch and JAX again.


def pytest_unconfigure():
    gc.unfreeze()
