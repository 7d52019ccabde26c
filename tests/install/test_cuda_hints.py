"""Where CUDA 12's bindings are installed, as on Colab, no hint leads to those of CUDA 13."""

import sys
from types import SimpleNamespace

import pytest

import tilefuse_nb as tfn
from tilefuse_nb.backends.cuda import cupy_device, resources


@pytest.fixture
def install_bindings(tmp_path, monkeypatch):
    """Without NVRTC or CuPy, on a machine whose driver would suit CUDA 13."""

    def no_library():
        raise RuntimeError("no libnvrtc")

    def install(version):
        (folder := tmp_path / f"cuda_bindings-{version}.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Name: cuda-bindings\nVersion: {version}\n")
        monkeypatch.setattr(sys, "path", [str(tmp_path)])

    monkeypatch.setitem(sys.modules, "cuda.bindings", SimpleNamespace(nvrtc=SimpleNamespace(nvrtcVersion=no_library)))
    monkeypatch.setitem(sys.modules, "cupy", None)
    for module in cupy_device, resources:
        monkeypatch.setattr(module, "extra_for_this_machine", lambda: "cuda")
    return install


@pytest.mark.parametrize(
    ("version", "for_nvrtc", "for_cupy"),
    [
        ("12.9.4", "nvidia-cuda-nvrtc-cu12", "'tilefuse-nb[cuda12]'"),
        ("13.0.1", "'tilefuse-nb[cuda]'", "'tilefuse-nb[cuda]'"),
    ],
)
def test_a_hint_suits_the_installed_bindings(install_bindings, version, for_nvrtc, for_cupy):
    install_bindings(version)
    for call, missing in (resources.ptx, for_nvrtc), (cupy_device.Gpu, for_cupy):
        with pytest.raises(tfn.Error) as caught:
            call("")
        assert f"`pip install {missing}`" in caught.value.hint
