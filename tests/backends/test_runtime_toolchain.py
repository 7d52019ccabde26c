"""Building with the system's compiler, and the cache."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest
from backend_support import use_compiler
from support import require

import tilefuse_nb as tfn
from tilefuse_nb import limits
from tilefuse_nb.backends.toolchain import build

SOURCE = 'extern "C" int answer() { return ANSWER; }'


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    require("c++")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a cache"))
    monkeypatch.setenv("CXXFLAGS", "-DANSWER=42")
    return tmp_path / "a cache" / "tilefuse-nb"


def test_only_a_new_source_or_new_flags_compile_again(monkeypatch, tmp_path):
    use_compiler(monkeypatch, tmp_path, f"case \"$*\" in *' -o '*) echo >> '{tmp_path}/builds';; esac")
    answers = [build(source, []).answer() for source in (SOURCE, SOURCE, SOURCE.replace("R;", "R + 1;"))]
    monkeypatch.setenv("CXXFLAGS", "-DANSWER=7")
    assert [*answers, build(SOURCE, []).answer()] == [42, 42, 43, 7]
    assert (tmp_path / "builds").read_text().count("\n") == 3


def test_processes_and_threads_may_build_at_once(cache):
    script = f"""
from tilefuse_nb.backends.toolchain import build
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


def test_no_compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", str(tmp_path / "nothing"))
    with pytest.raises(tfn.Error, match=r"(?s)no C\+\+ compiler.*apt install g\+\+.*`numpy` backend works"):
        build(SOURCE, [])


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


def test_the_cache_drops_what_has_gone_unused_for_longest(cache, monkeypatch):
    def library_of(number):
        return os.path.basename(build(f"{SOURCE} // {number}", [])._name)

    first, second = library_of(1), library_of(2)
    (cache / "left by a crash").mkdir()
    for age, name in enumerate([second, first, "left by a crash"], 1):
        os.utime(cache / name, (time.time() - age * 2000,) * 2)
    monkeypatch.setattr(limits, "CACHE_BYTES", 2.5 * (cache / first).stat().st_size)
    assert {library_of(1), library_of(3)} == set(os.listdir(cache))


@pytest.mark.parametrize("is_interrupted", [False, True], ids=["runs away", "is interrupted"])
def test_a_compile_is_ended_with_its_children(cache, monkeypatch, tmp_path, is_interrupted):
    pid = tmp_path / "pid"
    use_compiler(monkeypatch, tmp_path, f"case \"$*\" in *' -o '*) sh -c 'sleep 600 & echo $! > {pid}; wait';; esac")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def interrupt():
        while not pid.exists() or not pid.read_text():
            time.sleep(0.01)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    if is_interrupted:
        threading.Thread(target=interrupt, daemon=True).start()
    else:
        monkeypatch.setattr(limits, "COMPILE_SECONDS", 2)
    with pytest.raises(KeyboardInterrupt) if is_interrupted else pytest.raises(tfn.Error, match="after 2 seconds"):
        build(SOURCE, [])
    with suppress(psutil.NoSuchProcess):
        grandchild = psutil.Process(int(pid.read_text()))
        while grandchild.status() != psutil.STATUS_ZOMBIE:  # a signal takes a moment
            assert time.time() < grandchild.create_time() + 60
    assert not list(cache.glob("*")) and not list(tmp_path.glob("tilefuse-*"))
