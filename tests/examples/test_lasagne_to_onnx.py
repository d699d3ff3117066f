import re
import subprocess

from tests.clients.support import ROOT, RUN, environment, fetch


def test_onnx_runtime_gives_the_predictions_of_lasagnes_networks(tmp_path):
    """The example itself fails unless the two agree."""
    variables = environment(fetch("Lasagne", "0.1")) | {"THEANO_FLAGS": "floatX=float32"}
    command = [*RUN, ROOT / "examples" / "lasagne_to_onnx.py", tmp_path]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    accuracies = dict(re.findall(r"(\w+)\.onnx: accuracy (\S+)", done.stdout))
    assert float(accuracies["convnet"]) > 0.9 and float(accuracies["lstm"]) > 0.85
