"""What the tests of both directions share. ONNX Runtime is the other party."""

import numpy as np
import onnx
import onnxruntime

import symgraph as sg

UNCOMPILED = sg.Mode("py", None)


def session(model):
    """A function of a model's inputs, by position. The model is a path or a proto."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    runtime = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    names = [x.name for x in runtime.get_inputs()]
    return lambda *values: runtime.run(None, dict(zip(names, map(np.asarray, values), strict=True)))


def exported(inputs, outputs, path):
    """The graph as a function that ONNX Runtime runs, once the standard's own checker has passed it."""
    sg.onnx.export(sg.function(inputs, outputs, UNCOMPILED, on_unused_input="ignore"), path)
    onnx.checker.check_model(path, full_check=True)
    return session(path)


def compiled(model, mode=None):
    return sg.function(list(model.inputs.values()), list(model.outputs.values()), mode, on_unused_input="ignore")


def assert_close(found, expected, tolerance=1e-5):
    for position, (a, b) in enumerate(zip(found, expected, strict=True)):
        assert np.shape(a) == np.shape(b), f"output {position}"
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, err_msg=f"output {position}")
