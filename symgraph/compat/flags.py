"""Theano's flags: THEANO_FLAGS, the file .theanorc, and the flags that have nothing left to tune."""

from __future__ import annotations

import codecs
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, SupportsIndex

from symgraph.compile.mode import LINKERS, MODES
from symgraph.config import FLAGS, Flag, bad_value, boolean, config, get_flag, one_of, parse_flags, set_flag
from symgraph.device import cache
from symgraph.errors import ConfigError, suggestion

# Accepted and ignored, grouped by the value that a program reads back.
IGNORED: dict[bool | int | str | None, str] = {
    True: """allow_gc check_input pickle_test_value print_active_device unpickle_function gpuarray.single_stream
        tensor.local_elemwise_fusion gpu.local_elemwise_fusion gpuelemwise.sync blas.check_openmp
        scan.allow_output_prealloc experimental.local_alloc_elemwise experimental.local_alloc_elemwise_assert
        DebugMode.check_py DebugMode.check_finite DebugMode.warn_input_not_reused profiling.time_thunks""",
    False: """force_device nocleanup openmp cache_optimizations reoptimize_unpickled_function print_global_stats
        print_test_value optimizer_verbose profile_memory profile_optimizer conv.assert_shape lib.amdlibm
        magma.enabled nvcc.fastmath scan.allow_gc scan.debug experimental.unpickle_gpu_on_cpu enable_initial_driver_test
        pycuda.init cmodule.warn_no_version cmodule.remove_gxx_opt cmodule.compilation_warning cmodule.preload_cache
        cmodule.debug cmodule.mac_framework_link DebugMode.check_c profiling.min_peak_memory profiling.debugprint
        profiling.ignore_first_call warn.argmax_pushdown_bug warn.gpusum_01_011_0111_bug warn.sum_sum_bug
        warn.sum_div_dimshuffle_bug warn.subtensor_merge_bug warn.gpu_set_subtensor1 warn.vm_gc_bug warn.reduce_join
        warn.signal_conv2d_interface warn.inc_set_subtensor1 warn.round warn.inc_subtensor1_opt
        warn.identify_1pexp_bug""",
    "": """cxx gcc.cxxflags blas.ldflags nvcc.flags nvcc.compiler_bindir cuda.root cuda.include_path ctc.root
        dnn.base_path dnn.include_path dnn.library_path dnn.bin_path magma.include_path magma.library_path
        init_gpu_device compiledir_format gpuarray.cache_path dnn.conv.workmem dnn.conv.workmem_bwd dnn.conv.algo_bwd
        dnn.conv.algo_fwd dnn.conv.algo_bwd_data dnn.conv.algo_bwd_filter dnn.conv.precision
        metaopt.optimizer_excluding metaopt.optimizer_including DebugMode.check_preallocated_output""",
    None: """gpuarray.preallocate lib.cnmem vm.lazy openmp_elemwise_minsize compile.wait compile.timeout metaopt.verbose
        cmodule.age_thresh_use optdb.position_cutoff optdb.max_use_ratio traceback.limit traceback.compile_limit
        tensor.cmp_sloppy tensor.insert_inplace_optimizer_validate_nb DebugMode.patience DebugMode.check_strides
        DebugMode.check_preallocated_output_ndim profiling.n_apply profiling.n_ops profiling.output_line_width
        profiling.min_memory_size profiling.destination numpy.seterr_all numpy.seterr_divide numpy.seterr_over
        numpy.seterr_under numpy.seterr_invalid warn.ignore_bug_before""",
    "auto": "dnn.enabled",
    "default": "gpuarray.sched",
    "ignore": "assert_no_cpu_op",
    "low": "exception_verbosity",
    "off": "check_stack_trace compute_test_value_opt",
    "regular": "cycle_detection",
    "warn": "on_opt_error on_shape_error",
    666: "unittests.rseed",
}

# Theano's other spellings of a flag's values.
SYNONYMS = {
    "mode": {"debug_mode": "DebugMode", "profilemode": "Mode", "profile_mode": "Mode"},
    "optimizer": dict.fromkeys(("o2", "o3", "o4", "stabilize", "unsafe"), "fast_run") | {"o1": "fast_compile"},
}


_CHOICES: dict[str, Iterable[str]] = {"mode": MODES, "linker": LINKERS}  # a file may spell them in any case


def _as_given(value: object) -> object:
    return value


def accept_ignored() -> None:
    defaults = {name: default for default, names in IGNORED.items() for name in names.split()}
    defaults |= dict.fromkeys(("compiledir", "base_compiledir"), str(cache.directory()))
    for name, default in defaults.items():
        parse = boolean if isinstance(default, bool) else _as_given
        FLAGS.setdefault(name, Flag(default, parse, doc=""))
    for kind in ("nan", "inf", "big"):  # these are heeded, by the alias's NanGuardMode
        FLAGS.setdefault(f"NanGuardMode.{kind}_is_error", Flag(True, boolean, doc=""))


class Setting(NamedTuple):
    """A flag's name and value as the user wrote them, and where."""

    source: str
    name: str
    value: str


def _text(path: Path) -> str:
    data = path.read_bytes()
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if wide else "utf-8-sig", errors="replace")


def from_file(path: Path) -> Iterator[Setting]:
    """The settings of an INI file. Unlike configparser, this takes indented keys, repeats and no first section."""
    section = "global"
    for number, line in enumerate(_text(path).splitlines(), 1):
        source = f"{path}, line {number}"
        # A comment starts a line or follows a space; `;` also separates contexts, as in `a->cuda0 ; b->cuda1`.
        line = re.sub(r"(^|\s)(#|;(?!\s*\w+\s*->)).*", "", line).strip()
        if header := re.fullmatch(r"\[(.*)\]", line):
            section = header[1].strip()
        elif pair := re.fullmatch(r"([\w.]+)\s*[=:](.*)", line):
            name = pair[1] if section.lower() == "global" else f"{section}.{pair[1]}"
            yield Setting(source, name, pair[2].strip().strip("\"'"))
        elif line and section.lower() in ("global", "gpuarray"):
            raise ConfigError(f"{source}: {line!r} is neither a [section] nor of the form name = value.")


def _settings() -> Iterator[Setting]:
    """Every setting, the weakest first."""
    usual = os.pathsep.join(["~/.theanorc", "~/.theanorc.txt"])
    for name in os.environ.get("THEANORC", usual).split(os.pathsep):
        path = Path(name).expanduser()
        if path.is_file():
            yield from from_file(path)
    try:
        pairs = parse_flags(os.environ.get("THEANO_FLAGS", ""))
    except ConfigError as error:
        raise ConfigError(f"THEANO_FLAGS: {error}") from None
    yield from (Setting("THEANO_FLAGS", name, value) for name, value in pairs.items())


class OldDeviceName(str):
    """`cudaN` when it was asked for as `gpuN`. Programs of that time test `config.device.startswith("gpu")`."""

    def startswith(self, prefix: str | tuple[str, ...], /, *span: SupportsIndex | None) -> bool:
        return super().startswith(prefix, *span) or self.replace("cuda", "gpu").startswith(prefix, *span)


def _apply(name: str, value: str) -> None:
    value = SYNONYMS.get(name, {}).get(value.lower(), value)
    if name in _CHOICES:
        try:
            value = one_of(*_CHOICES[name])(value)
        except ValueError as expected:
            raise bad_value(name, value, expected) from None
    set_flag(name, value)
    if name == "device" and value.lower().startswith("gpu"):
        vars(config)["device"] = OldDeviceName(config.device)


def read() -> None:
    """Apply .theanorc and THEANO_FLAGS. SYMGRAPH_FLAGS wins over both."""
    spelling = {name.lower(): name for name in FLAGS}
    chosen = {}
    for setting in _settings():
        if name := spelling.get(setting.name.lower().replace("__", ".")):
            chosen[name] = setting
        else:
            near = suggestion(setting.name, FLAGS)
            warnings.warn(f"{setting.source}: ignoring the unknown flag {setting.name!r}.{near}", stacklevel=2)
    own = parse_flags(os.environ.get("SYMGRAPH_FLAGS", ""))
    for name, setting in chosen.items():
        try:
            if name not in own:
                _apply(name, setting.value)
        except ConfigError as error:
            raise ConfigError(f"{setting.source}: {error}") from None


class ConfigParam:
    """A flag as an item of `configparser._config_var_list`."""

    def __init__(self, fullname: str) -> None:
        self.fullname = fullname

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return get_flag(self.fullname)

    def __set__(self, instance: object, value: object) -> None:
        set_flag(self.fullname, value)


config_var_list = property(lambda module: [ConfigParam(name) for name in FLAGS])
