import ctypes
import os
import re
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import settings

import gemmlab as gl
from gemmlab import host as machine
from gemmlab.targets.cpu import target as cpu_target
from gemmlab.targets.cpu.assemble import SharedObject

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

REAL_HOST = machine.host()
UNDER_WINE = sys.platform == "win32" and hasattr(ctypes.CDLL("ntdll"), "wine_get_version")


def made_up(name, isa, l1_kib, l2_kib, cores, *, system="linux", gib=64):
    architecture = {"linux": "aarch64", "darwin": "arm64"}[system] if isa == "neon" else "x86_64"
    features, numbers = machine.NEEDS.get(isa, frozenset({"sse2", "avx"})), frozenset(range(cores))
    caches = {1: l1_kib << 10, 2: l2_kib << 10, 3: 32 << 20}
    return machine.Host(name, architecture, system, features, caches, gib << 30, cores, numbers, lambda: numbers)


HOSTS = {
    "zen4": made_up("AMD EPYC 9R14", "avx512", 32, 1024, 4),
    "zen3": made_up("AMD EPYC 7763 64-Core Processor", "avx2", 32, 512, 2),
    "xeon": made_up("Intel(R) Xeon(R) Platinum 8480+", "avx512", 48, 2048, 8),
    "graviton": made_up("Arm Neoverse-V1", "neon", 64, 1024, 16),
    "apple": made_up("Apple M2", "neon", 128, 16384, 8, system="darwin", gib=8),
    "one-core": made_up("Intel(R) Core(TM) i5-4200U CPU @ 1.60GHz", "avx2", 32, 256, 1, gib=2),
    "many-cores": made_up("AMD EPYC 9654 96-Core Processor", "avx512", 32, 1024, 192, gib=768),
    "no-avx2": made_up("Intel(R) Xeon(R) CPU E5-2670 0 @ 2.60GHz", None, 32, 256, 4),
}


def pytest_addoption(parser):
    parser.addoption("--host", choices=HOSTS, help="describe the machine to every test as this made-up one")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Each worker starts kernels, browsers and threads of its own."""
    return min(os.cpu_count() or 1, 4)


def pytest_configure(config):
    """Tests run kernels, so the host keeps the real system and architecture, and gains no instructions."""
    config.addinivalue_line("markers", "posix(what): needs something that Windows lacks, and skips there")
    config.addinivalue_line("markers", "not_under_wine(why): should pass on Windows, but skips under Wine")
    cache = tempfile.TemporaryDirectory(prefix="gemmlab-cache-")  # in place of the user's
    config.add_cleanup(cache.cleanup)
    os.environ["GEMMLAB_CACHE"] = cache.name
    if name := config.getoption("--host", None):
        host, real = HOSTS[name], REAL_HOST
        features = host.features & real.features if host.architecture == real.architecture else real.features
        machine._host = replace(host, architecture=real.architecture, system=real.system, features=features)
    if machine.widest_isa() is None:
        skip_tests_that_need_a_cpu_kernel(machine.host())


def pytest_itemcollected(item):
    if sys.platform == "win32" and (marker := item.get_closest_marker("posix")):
        item.add_marker(pytest.mark.skip(reason=f"Windows has no {marker.args[0]}"))
    if UNDER_WINE and (marker := item.get_closest_marker("not_under_wine")):
        item.add_marker(pytest.mark.skip(reason=f"under Wine, {marker.args[0]}"))


def skip_tests_that_need_a_cpu_kernel(default_host):
    """Where none can run, asking for this machine's target skips the test, unless it has made up its own host."""

    def widest_isa():
        if machine.host() is default_host:
            pytest.skip("needs a CPU with AVX2 and FMA, AVX-512 or NEON")
        return machine.widest_isa()

    cpu_target.widest_isa = widest_isa


@pytest.fixture
def use_host(monkeypatch):
    """Replaces the machine with one of HOSTS, or changes some of its facts. Other processes see the real one."""

    def refuse(*_):
        pytest.fail("A kernel was loaded for a made-up host whose instructions this machine may lack.")

    def use(name=None, **facts):
        host = replace(HOSTS[name] if name else machine.host(), **facts)
        monkeypatch.setattr(machine, "_host", host)
        if not host.features <= REAL_HOST.features:
            monkeypatch.setattr(SharedObject, "__init__", refuse)
        return host

    return use


@pytest.fixture
def real_host(monkeypatch):
    """For a test of what the processor or the system itself answers, whatever --host says."""
    monkeypatch.setattr(machine, "_host", REAL_HOST)
    return REAL_HOST


@pytest.fixture(params=HOSTS)
def any_host(request, use_host):
    """Each made-up host in turn, for tests that write kernels and run none."""
    return use_host(request.param)


@pytest.fixture(params=[name for name, host in HOSTS.items() if host.features & {"avx2", "neon"}])
def runnable_host(request, use_host):
    """Each made-up host whose kernels this machine can run."""
    host = HOSTS[request.param]
    if not host.features <= REAL_HOST.features:
        pytest.skip(f"this machine cannot run the kernels of {host.name}")
    return use_host(request.param, system=REAL_HOST.system)


@pytest.fixture
def python_program(tmp_path, monkeypatch):
    """Makes a program of this name in `tmp_path` from a script that needs no packages, and returns its path."""

    def make(name, source):
        monkeypatch.setenv("STAND_IN_PYTHON", sys.executable)  # a #! line or a batch file cannot hold every path
        (tmp_path / f"{name}.script").write_text(source, "utf-8")
        if sys.platform == "win32":
            (path := tmp_path / f"{name}.cmd").write_text('@"%STAND_IN_PYTHON%" -S "%~dpn0.script" %*\n', "ascii")
        else:
            (path := tmp_path / name).write_text('#!/bin/sh\nexec "$STAND_IN_PYTHON" -S "$0.script" "$@"\n', "ascii")
            path.chmod(0o755)
        return path

    return make


@pytest.fixture(scope="session")
def fma():
    """How this CPU's multiply-add begins."""
    return "fmla" if gl.target("cpu").name == "neon" else "vfmadd"


@pytest.fixture(scope="session")
def corpus():
    """The folder of real files from other projects, which are not ours to ship."""
    folder = os.environ.get("GEMMLAB_CORPUS")
    if not folder or not Path(folder).is_dir():
        pytest.skip("GEMMLAB_CORPUS does not name a folder of real tuning and benchmark files")
    return Path(folder)


@pytest.fixture
def tensile_assembly():
    """A made-up kernel in TensileLite's layout, where "== title" stands for a banner."""
    text = (Path(__file__).with_name("formats") / "tensile_kernel.txt").read_text()
    rule = f"/{'*' * 42}/"

    def banner(match):
        return "\n".join([rule, *(f"/* {title:<38} */" for title in match[1].split(" | ")), rule])

    def assembly(*, stream_k=True):
        kept = text.replace("SK ", "") if stream_k else re.sub(r"(?m)^SK .*\n", "", text)
        return re.sub(r"(?m)^== (.*)", banner, kept)

    return assembly
