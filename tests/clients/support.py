"""What the runners of other projects' tests share. Source releases are fetched into build/, and never edited."""

import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from xml.etree import ElementTree

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BUILD = ROOT / "build" / "clients"
RUN = [sys.executable, "-m", "symgraph", "run", "-q"]
PYTEST = [*RUN, "-m", "pytest", "-c", os.devnull, "--rootdir=.", "-pno:cacheprovider", "-q", "--disable-warnings"]


def fetch(project, version):
    """The folder of a source release."""
    source = BUILD / f"{project}-{version}"
    if not source.is_dir():
        BUILD.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=BUILD) as folder:  # so that a failure leaves no half of one
            download = ["download", "-q", "--no-deps", "--no-binary", project, "-d", folder, f"{project}=={version}"]
            subprocess.run([sys.executable, "-m", "pip", *download], check=True)
            with tarfile.open(next(Path(folder).glob("*.tar.gz"))) as archive:
                archive.extraction_filter = getattr(tarfile, "data_filter", None)  # Debian 12's Python has none
                archive.extractall(folder)
            Path(folder, source.name).rename(source)
    return source


def environment(*import_folders):
    """Variables for a client's process, untouched by the Theano flags of whoever runs it."""
    return {name: value for name, value in os.environ.items() if name != "THEANO_FLAGS"} | {
        "PYTHON": sys.executable,
        "PYTHONPATH": os.pathsep.join(map(str, [*import_folders, ROOT, HERE])),
        "THEANORC": "",
        "SYMGRAPH_CACHE_DIR": str(BUILD / "cache"),
        "KERAS_BACKEND": "theano",
        "KERAS_HOME": str(BUILD / "keras-home"),
        "POCL_EXTRA_BUILD_FLAGS": "-cl-opt-disable",
        "POCL_WORK_GROUP_SPECIALIZATION": "0",
    }


def passing_tests(folder, arguments, variables):
    """Runs pytest in `folder`, and returns the tests that pass, each as `module.Class::name`."""
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.xml")
        subprocess.run([*PYTEST, f"--junitxml={report}", *arguments], cwd=folder, env=variables)
        cases = ElementTree.parse(report).iter("testcase") if report.exists() else ()
        return {
            f"{case.get('classname')}::{case.get('name')}"
            for case in cases
            if not any(child.tag in ("failure", "error", "skipped") for child in case)
        }


def expected_tests(name):
    return (HERE / f"{name}.expected").read_text().splitlines()


def compare(title, passed, expected):
    """Prints the count, and returns a complaint for each expected test that did not pass."""
    print(f"{title}: {len(passed.intersection(expected))} of the {len(expected)} expected tests pass.")
    return [f"{name} did not pass." for name in expected if name not in passed]
