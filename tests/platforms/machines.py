"""The other platforms and versions, as this Linux machine can have them: how each is installed and started.

Each Python comes from conda-forge and its packages from PyPI, into build/platforms.
"""

import asyncio
import compileall
import configparser
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
HOME = ROOT / "build" / "platforms"
OLDEST_PYTHON = "3.11"
NEWEST_PYTHON = "3.15"
FOR_TESTS = ["pytest>=8,<9", "mpmath"]
FOR_DEMO = ["scikit-learn", "tqdm"]
ARM_LIBRARIES = Path("/usr/aarch64-linux-gnu")


def requirements():
    """What setup.cfg asks for on every platform."""
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg", "utf-8")
    return [line for line in setup["options"]["install_requires"].splitlines() if line and ";" not in line]


def lowest(requirement):
    """The requirement, pinned to its lower bound."""
    match = re.match(r"([\w-]+)>=([\d.]+)", requirement)
    if match is None:
        raise ValueError(f"setup.cfg gives {requirement} no lower bound.")
    return f"{match[1]}=={match[2]}"


def quietly(command, **options):
    """Run a command, and show what it printed only if it fails."""
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    if done.returncode:
        sys.exit(f"{shlex.join(map(str, command))} failed:\n{done.stdout}")


def pip_install(python, *arguments):
    quietly([python, "-I", "-m", "pip", "install", "--no-compile", "--only-binary=:all:", *arguments])


def install_conda_client():
    """Make `rattler` importable."""
    folder = HOME / "installer"
    if not (folder / "rattler").exists():
        pip_install(sys.executable, "--target", folder, "py-rattler>=0.28,<0.31")
    sys.path.append(str(folder))


def conda_install(folder, subdir, *wanted):
    import rattler

    async def install():
        system = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], wanted, platforms=[subdir, "noarch"], virtual_packages=system)
        await rattler.install(records, folder, platform=rattler.Platform(subdir), show_progress=False)

    asyncio.run(install())


def actionlint():
    """The program, which is installed if need be."""
    program = HOME / "actionlint" / "bin" / "actionlint"
    if not program.exists():
        install_conda_client()
        conda_install(program.parents[1], Machine.subdir, "actionlint 1.7.*")
    return program


def glibc_wheels(processor):
    return [f"manylinux{tag}_{processor}" for tag in ("_2_34", "_2_28", "_2_27", "_2_26", "_2_24", "2014")]


class Machine:
    """A Python for this very machine, with the newest packages that it can have."""

    version = OLDEST_PYTHON
    subdir = "linux-64"  # conda's name for the platform
    wheels = ()  # pip's, if it is not this one

    def __init__(self, name):
        self.name = name
        self.folder = HOME / name
        self.site = self.folder / "lib" / f"python{self.version}" / "site-packages"
        self.record = self.folder / "installed"

    def lacks(self):
        """What is missing from the system, or None."""
        return None if (sys.platform, platform.machine()) == ("linux", "x86_64") else "they need x86-64 Linux"

    def packages(self):
        return [*requirements(), *FOR_TESTS]

    def install(self):
        """Download it, unless that has been done. This needs none of the system's tools."""
        wanted = "\n".join([self.version, *self.packages()])
        if self.record.exists() and self.record.read_text() == wanted:
            return
        shutil.rmtree(self.folder, ignore_errors=True)
        self.fill()
        self.record.write_text(wanted)

    def fill(self):
        conda_install(self.folder, self.subdir, f"python {self.version}.*", *([] if self.wheels else ["pip"]))
        if self.wheels:  # its own pip would have to be emulated
            options = [f"--python-version={self.version}", *(f"--platform={tag}" for tag in self.wheels)]
            pip_install(sys.executable, "--target", self.site, *options, *self.packages())
        else:
            pip_install(*self.python(), *self.packages())

    def start(self):
        """Make ready to run."""

    def python(self):
        """The command that starts it."""
        return [self.folder / "bin" / "python"]

    def environment(self):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "SYMGRAPH"))}
        return inherited | {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


class Lowest(Machine):
    def packages(self):
        return [*map(lowest, requirements()), *FOR_TESTS]


class Newest(Machine):
    version = NEWEST_PYTHON


def lacks_any(*programs):
    """Each is a program and its Debian package."""
    for program, package in programs:
        if not shutil.which(program):
            return f"the program {program} is not installed, which Debian has in {package}"
    return None


class Windows(Machine):
    """Under Wine. From Python 3.12 on, the module `platform` calls a function that Wine 8 lacks."""

    subdir = "win-64"
    wheels = ("win_amd64",)

    def __init__(self, name):
        super().__init__(name)
        self.site = self.folder / "Lib" / "site-packages"

    def lacks(self):
        return super().lacks() or lacks_any(("wine", "wine and wine64"))

    def packages(self):
        return [*super().packages(), *FOR_DEMO, "colorama"]  # pip reads markers for the platform that it runs on

    def start(self):
        booted = self.folder / "booted"
        if not booted.exists():
            # Wine's servers outlive the command, and would hold a pipe open.
            silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            subprocess.run(["wine", "wineboot", "--init"], env=self.environment(), check=True, **silent)
            booted.touch()

    def python(self):
        return ["wine", self.folder / "python.exe"]

    def environment(self):
        return super().environment() | {
            "WINEPREFIX": str(self.folder / "wine"),
            "WINEDEBUG": "-all",
            # Microsoft's own C library, no offer to install .NET or a browser, no menus, and no debugger to wait for.
            "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree=;mshtml=;winemenubuilder.exe=;winedbg.exe=",
            "PYTEST_ADDOPTS": "--assert=plain",  # or the tree's cache of rewritten tests would hold Windows' paths
            "WINEPATH": "Z:" + str(self.folder / "Library" / "bin").replace("/", "\\"),
        }


class Emulated(Machine):
    """Under QEMU. `sys.executable` is a script that starts the emulator, so a test's own children are emulated too."""

    def emulator(self):
        raise NotImplementedError

    def interpreter(self):
        return self.folder / "bin" / f"python{self.version}"

    def python(self):
        return [self.folder / "bin" / "emulated"]

    def start(self):
        [script] = self.python()
        script.parent.mkdir(parents=True, exist_ok=True)
        command = shlex.join(map(str, [*self.emulator(), "-0", script, self.interpreter()]))
        script.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        script.chmod(0o755)

    def lacks(self):
        return super().lacks() or lacks_any((self.emulator()[0], "qemu-user-static"))


class Arm(Emulated):
    subdir = "linux-aarch64"
    wheels = glibc_wheels("aarch64")

    def emulator(self):
        return ["qemu-aarch64-static", "-L", ARM_LIBRARIES, "-cpu", "neoverse-n1"]

    def lacks(self):
        has_library = (ARM_LIBRARIES / "lib" / "libc.so.6").exists()
        return super().lacks() or (None if has_library else "Debian's libc6-arm64-cross is not installed")

    def packages(self):
        return [*super().packages(), *FOR_DEMO]

    def fill(self):
        super().fill()
        if platform.python_version().startswith(f"{self.version}."):  # bytecode is portable, and slow to make emulated
            compileall.compile_dir(self.site, rx=re.compile(r"/(tests|pygments|f2py)/"), quiet=2)


class OldX86(Emulated):
    """This very Python and its packages, on a processor of 2008, which has no AVX."""

    def emulator(self):
        return ["qemu-x86_64-static", "-cpu", "Nehalem"]

    def install(self):
        """There is nothing to download."""

    def interpreter(self):
        return Path(sys.executable).resolve()

    def environment(self):
        return super().environment() | {
            "PYTHONHOME": sys.base_prefix,
            "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path]),
        }


PLATFORMS = [Arm("arm64"), OldX86("old-x86"), Windows("windows")]  # the slowest first
VERSIONS = [Lowest("lowest"), Newest("newest")]
