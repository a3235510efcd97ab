import os
import shutil

import pytest
from hypothesis import settings

# Arrow's S3 client would otherwise look for a cloud metadata address.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# ONNX Runtime would otherwise report to its makers, from the moment that it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.pop("RAY_ADDRESS", None)
# A mirror's setting may be years, which can overflow the wait for a connection in httpcore2 2.19.
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.getenv("HF_HUB_ETAG_TIMEOUT") or 10), 3600))
if not shutil.which("nvidia-smi"):  # Triton reads this when it is imported
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile("quick", derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KEEPSEG_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def cluster(private_cache):
    """One real, private Ray for all the tests that run stages in this process."""
    from actors.cluster import connect

    with connect():
        yield


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")
