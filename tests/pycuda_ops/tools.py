"""PyCUDA, scikit-cuda and nvcc, for the simulator. They go in a folder of their own inside the virtual environment.

python -m tests.pycuda_ops.tools install
python -m tests.pycuda_ops.tools run COMMAND...
"""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.cudasim import build

PYTHON = "{}.{}".format(*sys.version_info)
HOME = Path(sys.prefix, "pycuda-tools")
PACKAGES = HOME / "lib" / f"python{PYTHON}" / "site-packages"
FINISHED = HOME / "installed"
RUNNING = "SYMGRAPH_TEST_PYCUDA"  # set in the environment of what `run` starts

# PyPI has PyCUDA only as source, which takes minutes and a toolkit to build. These are conda-forge's build and the
# libraries that it links to, but for cuRAND: the simulator stands in for that.
FROM_CONDA = {"pycuda", "libboost", "libboost-python", "libgcc", "libstdcxx"}
NVCC = [f"nvidia-{part}==13.0.*" for part in ("cuda-nvcc", "cuda-crt", "cuda-runtime", "cuda-cccl", "nvvm")]
FROM_PYPI = ["scikit-cuda", "mako", "markupsafe", "pytools", "siphash24"]


def pip_install(folder, *packages):
    command = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder, *packages]
    subprocess.run(command, check=True)


async def conda_install():
    pip_install(HOME / "installer", "py-rattler>=0.28,<0.31")
    sys.path.append(str(HOME / "installer"))
    import rattler

    wanted = ["pycuda>=2025", f"python={PYTHON}"]
    records = await rattler.solve(["conda-forge"], wanted, virtual_packages=rattler.VirtualPackage.detect())
    chosen = [record for record in records if record.name.normalized in FROM_CONDA]
    await rattler.install(chosen, HOME, show_progress=False)


def install():
    shutil.rmtree(HOME, ignore_errors=True)
    asyncio.run(conda_install())
    pip_install(PACKAGES, *FROM_PYPI)
    pip_install(HOME / "nvcc", *NVCC)  # off Python's path, where its headers would hide the simulator's
    FINISHED.touch()


def run(command):
    """Become `command`, on the simulator and with the tools."""
    if not FINISHED.exists():
        sys.exit("PyCUDA, scikit-cuda and nvcc are not installed: run `make pycuda-tools`.")
    nvcc = HOME / "nvcc" / "nvidia" / "cu13" / "bin"
    os.environ.update(build.searching(PYTHONPATH=PACKAGES, LD_LIBRARY_PATH=HOME / "lib", PATH=nvcc))
    os.environ[RUNNING] = "1"
    os.execv(sys.executable, [sys.executable, build.__file__, *command])


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["install"]:
            install()
        case ["run", *command] if command:
            run(command)
        case _:
            sys.exit(__doc__)
