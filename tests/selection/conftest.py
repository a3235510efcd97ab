import pytest

from selection import ranking
from selection.backends import BACKENDS


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(name, marks=[] if name.endswith("cpu") else [pytest.mark.gpu])
        for name in BACKENDS
    ],
)
def backend(request):
    if not BACKENDS[request.param].present():
        pytest.skip(f"needs {BACKENDS[request.param].needs}")
    return request.param


@pytest.fixture(scope="class")
def tiny_shortlists():
    """Makes a pool of a few dozen rows go through nested shortlists and audits."""
    sizes = {"NARROWING": 2, "SHORTEST": 3, "LONGEST": 5, "AUDIT_SIZE": 4, "AUDIT_ROUNDS": 3}
    with pytest.MonkeyPatch.context() as patch:
        for name, size in sizes.items():
            patch.setattr(ranking, name, size)
        yield
