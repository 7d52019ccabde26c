import pytest
from backend_support import ON_A_GPU, require_gpu, require_nvrtc
from support import require

from tilefuse_nb.backends.cuda import kernel as cuda
from tilefuse_nb.backends.cuda.resources import ptx


@pytest.fixture(params=["g++", "clang++"])
def compiler(request, monkeypatch):
    monkeypatch.setenv("CXX", require(request.param))
    return request.param


@pytest.fixture(params=["cpu", "cuda-sim", ON_A_GPU])
def backend(request, monkeypatch):
    """Each compiled backend. Whatever the simulator runs must also pass NVIDIA's own compiler."""
    require_gpu() if request.param == "cuda" else require("c++")
    sources, write = [], cuda.cuda_source
    monkeypatch.setattr(cuda, "cuda_source", lambda *parts: sources.append(write(*parts)) or sources[-1])
    yield request.param
    for source in set(sources):
        require_nvrtc()
        ptx(source)
