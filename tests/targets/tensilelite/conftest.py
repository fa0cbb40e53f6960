import contextlib
import json
import runpy
import sys
import tempfile
from pathlib import Path

import pytest
import yaml

import gemmlab as gl
from gemmlab.targets.external.shell import plain_temporary_folder

STAND_IN = Path(__file__).with_name("stand_in.py")
KIND = {"OperationType": "GEMM", "DataType": "H", "ComputeDataType": "S", "HighPrecisionAccumulate": True}
KIND |= {"TransposeA": False, "TransposeB": False, "Batched": True}


class Tensile:
    """The stand-in program, in a working folder of its own."""

    command = (sys.executable, "-S", str(STAND_IN))
    program = runpy.run_path(str(STAND_IN))

    def config(self, forks, sizes=(64, 96), *, kind=None, final=(), **settings):
        exacts = [{"Exact": size if isinstance(size, list) else [size, 32, 1, 128]} for size in sizes]
        block = {"ForkParameters": [{name: values} for name, values in forks.items()]}
        block["BenchmarkFinalParameters"] = [{"ProblemSizes": exacts}, *final]
        document = {"GlobalParameters": settings, "BenchmarkProblems": [[KIND | (kind or {}), block]]}
        Path("tuning.yaml").write_text(yaml.safe_dump(document | {"LibraryLogic": {}}))
        return "tuning.yaml"

    def target(self, *words, **options):
        return gl.target("tensilelite", command=[*self.command, *words], **options)

    def study(self, forks, sizes=(64, 96), backend="exhaustive", path=None, **options):
        return gl.Study.from_config(
            self.config(forks, sizes), target=self.target(**options), backend=backend, path=path
        )

    def fail(self, *faults):
        Path("faults.json").write_text(json.dumps(faults))

    @property
    def calls(self):
        path = Path("calls.jsonl")
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def check_rates(self, study):
        """Each rate is that of the row's own candidate and size."""
        timed = study.results.query("status == 'ok'")
        assert len(timed)
        for row in timed.itertuples():
            values = self.program["derived"](study.candidate(row.solution))
            assert row.gflops == pytest.approx(self.program["rate"](values, row.m), rel=1e-9)
            assert row.us == pytest.approx(2 * row.m * row.n * row.k / row.gflops / 1e3)


@pytest.fixture
def tensile(monkeypatch):
    """Tensile cannot work in `tmp_path` where that has a user's name with a space."""
    monkeypatch.setenv("PYTHONPATH", str(Path(yaml.__file__).parents[1]))  # without `site` it starts sooner
    folder = tempfile.TemporaryDirectory(dir=plain_temporary_folder(), ignore_cleanup_errors=True)
    with folder, contextlib.chdir(folder.name):
        yield Tensile()
