"""Building with the system's compiler, and the cache."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import require

import tilefuse_nb as tfn
from tilefuse_nb.codegen.toolchain import CPU_FLAGS, build

SOURCE = 'extern "C" int answer() { return ANSWER; }'


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    require("c++")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a cache"))
    monkeypatch.setenv("CXXFLAGS", "-DANSWER=42")
    return tmp_path / "a cache" / "tilefuse-nb"


def use_compiler(monkeypatch, folder, first_line):
    """The real one, behind a line of shell."""
    (folder / "compiler").write_text(f'{first_line}\nexec c++ "$@"\n')
    monkeypatch.setenv("CXX", f"sh '{folder}/compiler'")


def test_only_a_new_source_or_new_flags_compile_again(monkeypatch, tmp_path):
    use_compiler(monkeypatch, tmp_path, f"case \"$*\" in *' -o '*) echo >> '{tmp_path}/builds';; esac")
    answers = [build(source, []).answer() for source in (SOURCE, SOURCE, SOURCE.replace("R;", "R + 1;"))]
    monkeypatch.setenv("CXXFLAGS", "-DANSWER=7")
    assert [*answers, build(SOURCE, []).answer()] == [42, 42, 43, 7]
    assert (tmp_path / "builds").read_text().count("\n") == 3


def test_processes_and_threads_may_build_at_once(cache):
    script = f"""
from tilefuse_nb.codegen.toolchain import build
print(flush=True), input(), print(build({SOURCE!r}, []).answer())
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    others = [subprocess.Popen([sys.executable, "-c", script], **pipes) for _ in range(2)]
    for other in others:
        other.stdout.readline()
    with ThreadPoolExecutor(6) as pool:
        jobs = [pool.submit(lambda other=other: int(other.communicate("\n", 60)[0])) for other in others]
        jobs += [pool.submit(lambda: build(SOURCE, []).answer()) for _ in range(4)]
    assert [job.result() for job in jobs] == [42] * 6
    assert len(os.listdir(cache)) == 1


@pytest.mark.parametrize("kept", [0, 100])
def test_a_damaged_file_is_built_again(cache, monkeypatch, tmp_path, kept):
    build(SOURCE, [])
    (library,), damaged = cache.iterdir(), tmp_path / "other" / cache.name
    damaged.mkdir(parents=True)
    (damaged / library.name).write_bytes(library.read_bytes()[:kept])
    monkeypatch.setenv("XDG_CACHE_HOME", str(damaged.parent))
    assert build(SOURCE, []).answer() == 42


def test_openmp_gives_threads():
    source = (
        'extern "C" int count() { int n = 0;\n#pragma omp parallel num_threads(3) reduction(+: n)\n++n; return n; }'
    )
    assert build(source, CPU_FLAGS).count() == 3


def test_no_compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", str(tmp_path / "nothing"))
    with pytest.raises(tfn.Error, match=r"(?s)no C\+\+ compiler.*apt install g\+\+.*`numpy` backend works"):
        build(SOURCE, [])


def test_no_openmp(monkeypatch, tmp_path):
    use_compiler(monkeypatch, tmp_path, 'case "$*" in *-fopenmp*) exit 1;; esac')
    with pytest.raises(tfn.Error, match=r"(?s)has no OpenMP.*libomp.*`numpy` backend works"):
        build(SOURCE, CPU_FLAGS)


@pytest.mark.parametrize(
    ("flags", "message"), [("", "rejects the generated code"), ("-fnothing", "trivial"), ("'", "quotes")]
)
def test_other_failures_are_told_apart(monkeypatch, flags, message):
    monkeypatch.setenv("CXXFLAGS", flags)
    with pytest.raises(tfn.Error, match=message):
        build(SOURCE, [])


def test_a_cache_that_cannot_be_written(cache):
    cache.parent.write_text("a file")
    with pytest.raises(tfn.Error, match="XDG_CACHE_HOME"):
        build(SOURCE, [])
