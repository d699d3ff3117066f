import os

import pytest

import symgraph as sg
from symgraph.compat import flags
from symgraph.config import FLAGS, get_flag
from symgraph.errors import ConfigError

RC = "[global]\nfloatX = float32\ndevice = gpu1\n\n[gpuarray]\nsync = True\n\n[nvcc]\nfastmath = True\n"


@pytest.fixture
def read(theano, tmp_path, monkeypatch):
    """Reads a .theanorc and THEANO_FLAGS. The flags are put back afterwards."""

    def read(content="", environment="", own=""):
        path = tmp_path / ".theanorc"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        for name, value in {"THEANORC": str(path), "THEANO_FLAGS": environment, "SYMGRAPH_FLAGS": own}.items():
            monkeypatch.setenv(name, value)
        flags.read()
        return sg.config

    with sg.change_flags({name: get_flag(name) for name in FLAGS}):
        yield read


@pytest.mark.parametrize(
    "content",
    [
        RC,
        RC.encode("utf-8-sig"),
        RC.encode("utf-16"),
        RC.replace("\n", "\r\n"),
        RC.replace("\n", "\r"),
        RC.upper(),
        RC.replace("\n", "  \n\t"),
        RC.replace(" = ", ":"),
        RC.replace("\n", "  # why\n; device = cpu\n"),
        RC.replace("float32", '"float32" ; fast'),
        RC.removeprefix("[global]\n"),
        "[global]\nfloatX = float64\n" + RC,
        ("# réglages\n" + RC).encode("latin-1"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_theanorc_as_people_write_it(read, content):
    config = read(content)
    assert (config.floatX, config.device, config.gpuarray.sync) == ("float32", "cuda1", True)
    assert config.device.startswith("gpu")


def test_flags_beat_the_file_and_our_own_beat_both(read):
    config = read(RC, " Device = CPU , mode=fast_compile,optimizer=o4,gcc.cxxflags='-a,-b',", "floatX=float64")
    assert (config.device, config.mode, config.optimizer) == ("cpu", "FAST_COMPILE", "fast_run")
    assert (config.gcc.cxxflags, config.floatX) == ("-a,-b", "float64")


def test_contexts_keep_their_semicolons(read):
    assert read("contexts = a->cuda0 ; b->gpu1 ; two cards").contexts == "a->cuda0;b->cuda1"


@pytest.mark.parametrize("name, value", [("floatX", "float33"), ("device", "tpu"), ("mode", "FAST"), ("openmp", "2")])
def test_a_bad_value_names_its_source_and_key(read, name, value):
    with pytest.raises(ConfigError, match=rf"\.theanorc, line 2: The flag {name} cannot be '{value}'"):
        read(f"[global]\n{name}={value}")
    with pytest.raises(ConfigError, match=f"THEANO_FLAGS: The flag {name} cannot be"):
        read("", f"{name}={value}")


def test_a_line_that_is_no_setting_is_refused(read):
    with pytest.raises(ConfigError, match="line 2: 'floatX float32' is neither"):
        read("[global]\nfloatX float32")


def test_an_unknown_flag_warns(read):
    with pytest.warns(UserWarning, match="unknown flag 'flaotX'. Did you mean 'floatX'"):
        read("", "flaotX=float32")


def test_flags_are_read_at_the_first_import_and_only_under_the_alias(python, tmp_path):
    (tmp_path / ".theanorc").write_text("[global]\nfloatX=float32")
    steps = [
        "import os, symgraph.compat as c; from symgraph import config",
        "c.install(); assert config.floatX == 'float64'",
        "os.environ['THEANO_FLAGS'] = 'on_unused_input=warn'; import theano",
        "assert (config.floatX, config.on_unused_input) == ('float32', 'warn')",
    ]
    python("-c", os.linesep.join(steps))


def test_old_flags_can_be_set_in_code(read, theano):
    theano.config.warn.subtensor_merge_bug = theano.config.allow_gc = False
    with theano.config.change_flags(gcc__cxxflags="-O1", exception_verbosity="high"):
        assert theano.config.gcc__cxxflags == "-O1"
    [floatx] = [flag for flag in theano.configparser._config_var_list if flag.fullname == "floatX"]
    floatx.__set__(None, "float32")
    assert floatx.__get__(True, None) == theano.tensor.vector().dtype == "float32"


def test_warn_float64():
    x = sg.tensor.fvector()
    with sg.change_flags(warn_float64="raise"), pytest.raises(TypeError, match=r"float64(.|\n)*x / x.shape\[0\]"):
        x / x.shape[0]
