"""Run samples of the suite on other platforms and versions.

python -m tests.platforms install      download everything; the others do so if need be
python -m tests.platforms platforms    Windows under Wine, ARM64 and old x86 under QEMU, and files between them
python -m tests.platforms versions     the lowest versions that setup.cfg allows, and the newest Python
python -m tests.platforms workflows    check .github/workflows with actionlint
python -m tests.platforms on NAME ...  start one of those Pythons, as in `on windows -m pytest tests/link`
"""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests import tools
from tests.platforms import machines
from tests.platforms.machines import PLATFORMS, ROOT, VERSIONS, quietly

AT_ONCE = 2
PATIENCE = 1200  # seconds for one process
PYTEST = ["-m", "pytest", "-q", "--assert=plain", "-p", "no:cacheprovider", "-p", "tests.platforms.samples"]


def side_by_side(work, items):
    with ThreadPoolExecutor(AT_ONCE) as pool:
        return list(pool.map(work, items))


def install(chosen):
    machines.install_conda_client()
    side_by_side(lambda machine: machine.install(), chosen)


def usable(chosen):
    """Those for which the system has its tools. In CI, every one must."""
    for machine in chosen:
        if reason := machine.lacks():
            if tools.required():
                sys.exit(f"Cannot run the {machine.name} tests: {reason}.")
            print(f"SKIPPED the {machine.name} tests: {reason}.")
    return [machine for machine in chosen if not machine.lacks()]


def passes(machine, what, arguments, folder):
    """Run a Python, and report in one piece."""
    began = time.monotonic()
    environment = machine.environment() | {"SYMGRAPH_CACHE_DIR": str(folder / f"cache-{machine.name}")}
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    try:
        done = subprocess.run([*machine.python(), *arguments], cwd=ROOT, env=environment, timeout=PATIENCE, **streams)
        passed, printed = done.returncode == 0, done.stdout
    except subprocess.TimeoutExpired as error:
        passed, printed = False, error.stdout or b""
    lines = printed.decode(errors="replace").splitlines()
    verdict = f"{machine.name}: {what} {'passed' if passed else 'FAILED'} in {time.monotonic() - began:.0f} s"
    print("\n    ".join([verdict, *(lines[-1:] if passed else lines)]), flush=True)
    return passed


def check(chosen):
    """Each runs its sample, which also saves a file, and then loads the files of all."""
    chosen = usable(chosen)
    if chosen:
        install(chosen)
        for package in ("symgraph", "tests"):  # which is slow work for an emulator
            compileall.compile_dir(ROOT / package, quiet=2)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = {machine: folder / f"{machine.name}.sg" for machine in chosen}

        def sample(machine):
            machine.start()
            options = [f"--sample={machine.name}", f"--save-to={files[machine]}"]
            return passes(machine, "the sample", [*PYTEST, *options], folder)

        def load(machine):
            arguments = ["-m", "tests.platforms.exchange", *files.values()]
            return passes(machine, f"loading the files of {len(files)} machines", arguments, folder)

        return all([*side_by_side(sample, chosen), *side_by_side(load, chosen)])


def become(machine, arguments):
    if not usable([machine]):
        sys.exit(1)
    install([machine])
    machine.start()
    command = [*machine.python(), *arguments]
    os.execvpe(command[0], command, machine.environment())


def lint_workflows():
    quietly([machines.actionlint(), *ROOT.glob(".github/workflows/*.yml")])
    print("The workflows pass actionlint.")


if __name__ == "__main__":
    by_name = {machine.name: machine for machine in PLATFORMS + VERSIONS}
    match sys.argv[1:]:
        case ["install"]:
            install(PLATFORMS + VERSIONS)
            machines.actionlint()
        case ["workflows"]:
            lint_workflows()
        case ["platforms"]:
            sys.exit(not check(PLATFORMS))
        case ["versions"]:
            sys.exit(not check(VERSIONS))
        case ["on", name, *arguments] if name in by_name:
            become(by_name[name], arguments)
        case _:
            sys.exit(f"{__doc__}\nThe names are {', '.join(by_name)}.")
