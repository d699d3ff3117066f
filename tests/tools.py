"""The system tools that parts of the suite need: `python -m tests.tools PART COMMAND...` runs a part if it can.

A part whose tool is missing says so and is skipped. CI sets SYMGRAPH_REQUIRE_TOOLS, which makes that a failure.
"""

import os
import shutil
import subprocess
import sys

POCL = "Portable Computing Language"


def required():
    return bool(os.environ.get("SYMGRAPH_REQUIRE_TOOLS"))


def lacks_program(name):
    return None if shutil.which(name) else f"the program {name} is not installed"


def lacks_opencl(name="opencl0:0"):
    from symgraph.device.registry import open_device
    from symgraph.errors import DeviceError

    try:
        platform = open_device(name).device.platform.name
    except DeviceError as error:
        return str(error)
    # PoCL links each kernel with the system's linker, and aborts the process if there is none.
    return lacks_program("ld") if platform == POCL else None


def lacks_platform(wanted, package):
    """The Makefile's environment should make it the first."""
    from symgraph.device.opencl.context import devices

    found = [device.platform.name for platform in devices()[:1] for device in platform]
    return lacks_opencl() if wanted in found else f"opencl0:0 is not a device of {wanted}, which {package} installs"


def lacks_simulator():
    from tests.cudasim import build

    try:
        build.build()
    except build.Unavailable as error:
        return str(error)
    return None


def lacks_oclgrind():
    """It replays the launches that the OpenCL tests recorded."""
    return lacks_program("oclgrind") or lacks_opencl()


def lacks_pycuda():
    from tests.pycuda_ops import tools

    if not tools.FINISHED.exists():
        return "PyCUDA, scikit-cuda and nvcc are not installed, which `make pycuda-tools` does"
    return lacks_simulator()


PARTS = {
    "opencl": lacks_opencl,
    "rusticl": lambda: lacks_platform("rusticl", "Debian's mesa-opencl-icd"),
    "pocl": lambda: lacks_platform(POCL, "the extra dev"),
    "cudasim": lacks_simulator,
    "oclgrind": lacks_oclgrind,
    "pycuda": lacks_pycuda,
}


def can_run(part):
    """Whether this machine has what `part` needs. If not, say why; in CI, exit."""
    reason = PARTS[part]()
    if reason and required():
        sys.exit(f"Cannot run the {part} tests: {reason}.")
    if reason:
        print(f"SKIPPED the {part} tests: {reason}.")
    return not reason


if __name__ == "__main__":
    part, *command = sys.argv[1:]
    if can_run(part):
        sys.exit(subprocess.run(command, close_fds=False).returncode)
