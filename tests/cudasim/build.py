"""Build the simulator if need be, then run a command with it preloaded. Needs nothing of symgraph."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import platformdirs

HERE = Path(__file__).parent

# The bindings use a library of one of these names if it is already loaded. Each is empty, and links to the simulator.
LIBRARIES = ["cuda.so.1", "nvrtc.so.13", "cublas.so.13", "cublasLt.so.13", "cusolver.so.12"]
LIBRARIES += ["cusparse.so.12", "cufft.so.12", "nvJitLink.so.13"]

# Each group is compiled as one unit, which reads the C++ headers once. Only the interpreter's speed matters.
UNITS = {
    "driver": ("-O0", ["driver/*.cpp", "ptx/parse.cpp", "ptx/link.cpp"]),
    "interpreter": ("-O2", ["ptx/arithmetic.cpp", "ptx/execute.cpp"]),
    **{file.stem: ("-O0", [f"libraries/{file.name}"]) for file in sorted(HERE.glob("libraries/*.cpp"))},
}
FLAGS = ["-std=c++20", "-fPIC", "-fvisibility=hidden", "-frounding-math", "-ffp-contract=off", "-fno-strict-aliasing"]


class Unavailable(Exception):
    """This machine lacks something that the simulator needs."""


def wheel_file(package, pattern):
    try:
        return next(Path(file.locate()) for file in metadata.files(package) if file.match(pattern))
    except (metadata.PackageNotFoundError, StopIteration):
        raise Unavailable(f'the simulator needs the package {package}: pip install ".[cuda,dev]"') from None


def home():
    return Path(os.environ.get("CUDASIM_DIR") or platformdirs.user_cache_path("symgraph-cudasim"))


def generated_header(include):
    """Where the real libraries are, and the tables that come from NVIDIA's headers."""
    paths = {
        "NVRTC": wheel_file("nvidia-cuda-nvrtc", "libnvrtc.so.13"),
        "NVRTC_BUILTINS": wheel_file("nvidia-cuda-nvrtc", "libnvrtc-builtins.so.*"),
        "OPENBLAS": wheel_file("scipy-openblas32", "libscipy_openblas*.so"),
        "PROGRAMS": home() / "programs",
    }
    lines = ["#pragma once", *(f'#define {name}_PATH R"({path})"' for name, path in paths.items())]

    versions = {}
    for name, version in re.findall(r"\*PFN_(\w+)_v(\d+)\)", (include / "cudaTypedefs.h").read_text()):
        versions.setdefault(name, set()).add(int(version))
    lines.append("const struct { const char* name; int version; const char* symbol; } ENTRY_POINTS[] = {")
    for name, numbers in versions.items():
        for position, version in enumerate(sorted(numbers), 1):  # the n-th version of a name is the symbol name_vN
            lines.append(f'{{"{name}", {version}, "{name}{f"_v{position}" * (position > 1)}"}},')
    lines += ["};", "const struct { int status; const char* name; } ERROR_NAMES[] = {"]
    errors = re.findall(r"^\s+(CUDA_SUCCESS|CUDA_ERROR_\w+)\s+= (\d+)", (include / "cuda.h").read_text(), re.MULTILINE)
    return "\n".join([*lines, *(f'{{{status}, "{name}"}},' for name, status in errors), "};", ""])


def compile_with_gxx(folder, *arguments):
    subprocess.run(["g++", *arguments], cwd=folder, env=without_simulator(os.environ), check=True)


def object_file(unit, header, include):
    """A unit is compiled again only if one of its files has changed, or a header."""
    level, patterns = UNITS[unit]
    files = [file.resolve() for pattern in patterns for file in sorted(HERE.glob(pattern))]

    def make(folder):
        (folder / "generated.h").write_text(header)
        (folder / "unit.cpp").write_text("".join(f'#include "{file}"\n' for file in files))
        compile_with_gxx(folder, *FLAGS, level, "-I.", f"-I{include}", "-c", "unit.cpp")

    texts = [file.read_text() for file in (*files, *sorted(HERE.glob("*/*.h")))]
    return built_once("".join([*FLAGS, level, header, *texts]).encode(), make) / "unit.o"


def built_once(ingredients, make):
    """The folder that `make(folder)` has filled, now or for the same bytes earlier."""
    folder = home() / hashlib.sha256(ingredients).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        import fcntl  # Windows has none, and tests that run there import this module

        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "built").exists():
            make(folder)
            (folder / "built").touch()
    return folder


def build():
    """The folder that holds the libraries."""
    if sys.platform != "linux" or not shutil.which("g++"):
        raise Unavailable("the simulator needs Linux and g++")
    include = wheel_file("nvidia-cuda-runtime", "cuda.h").parent
    header = generated_header(include)
    (home() / "programs").mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(lambda unit: object_file(unit, header, include), UNITS))

    def make(folder):
        simulator = folder / "libcudasim.so"
        compile_with_gxx(folder, "-shared", *objects, "-ldl", "-o", simulator)
        link = ["-shared", "-nostdlib", "-Wl,--no-as-needed", simulator]
        for name in LIBRARIES:
            compile_with_gxx(folder, *link, f"-Wl,-soname,lib{name}", "-o", f"lib{name}")

    return built_once(f"{objects}{LIBRARIES}".encode(), make)


def wanted_by_clients():
    """The functions that PyCUDA and scikit-cuda, where installed, look up as they load."""
    names = set()
    if pycuda := find_spec("pycuda"):
        for library in Path(pycuda.origin).parent.glob("_driver*.so"):
            names.update(re.findall(rb"\0(cu(?:rand)?[A-Z]\w+)(?=\0)", library.read_bytes()))
    if skcuda := find_spec("skcuda"):
        for module in Path(skcuda.origin).parent.glob("cu*.py"):
            names.update(re.findall(rb"_libcu\w+\.(cu\w+)\.restype", module.read_bytes()))
    return sorted(name.decode() for name in names)


def build_for_clients(simulator, names):
    """A folder of the libraries that those two load. A function that `simulator` lacks is there, and refuses."""
    inert = (HERE / "inert.c").read_text()
    source = inert + "".join(f"REFUSED({name})\n" for name in names if f" {name}(" not in inert)

    def make(folder):
        def link(name, *arguments):
            options = "-shared", "-fPIC", "-Wl,--no-as-needed", f"-Wl,-soname,{name}"
            compile_with_gxx(folder, *options, "-o", name, *arguments)

        (folder / "inert.c").write_text(source)
        (folder / "versions").write_text("libcurand.so.10 { curand*; };")
        link("libcurand.so.10", "-xc", "inert.c", "-Wl,--version-script=versions")
        for name in ("cuda", "cudart", "cublas", "cusolver"):  # the simulator is searched first
            link(f"lib{name}.so", "-nostdlib", simulator, folder / "libcurand.so.10")

    return built_once(f"{simulator}{source}".encode() + Path(__file__).read_bytes(), make)


def without_simulator(variables):
    return {name: value for name, value in variables.items() if name not in ("LD_PRELOAD", "CUDASIM")}


def searching(**folders):
    """Environment variables that list folders, each with one more at its front."""
    return {
        name: os.pathsep.join(filter(None, [str(folder), os.environ.get(name)])) for name, folder in folders.items()
    }


def environment():
    """The environment of a process that runs on the simulator."""
    folder = build()
    simulator = folder / "libcudasim.so"
    # The simulator can run only the cubins that it saw being compiled, so it keeps them apart from the user's own.
    defaults = {"SYMGRAPH_CACHE_DIR": str(home() / "symgraph"), "OPENBLAS_NUM_THREADS": "1"}
    preload = " ".join(str(folder / f"lib{name}") for name in LIBRARIES)
    variables = defaults | dict(os.environ) | {"LD_PRELOAD": preload, "CUDASIM": str(simulator)}
    if names := wanted_by_clients():
        libraries = build_for_clients(simulator, names)
        variables |= searching(LD_LIBRARY_PATH=libraries, PATH=HERE / "bin")
        variables["LD_PRELOAD"] += f" {libraries / 'libcuda.so'}"  # or a real cuRAND could take the place of ours
        variables.setdefault("PYCUDA_CACHE_DIR", str(home() / "programs"))
    return variables


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit("usage: tests/cudasim/run COMMAND...")
    try:
        os.execvpe(sys.argv[1], sys.argv[1:], environment())
    except (Unavailable, FileNotFoundError) as error:
        sys.exit(f"cudasim: {error}")
