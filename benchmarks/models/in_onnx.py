"""ONNX Runtime, on the forward pass of the convolutional networks. Weights are constants, which it may repack."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from benchmarks.models.adapter import Base


class Value:
    """A value in the graph that `adapter` is building."""

    def __init__(self, adapter, name):
        self.adapter = adapter
        self.name = name

    def __add__(self, other):
        return self.adapter.op("Add", self, other)

    def mean(self, axes):
        return self.adapter.op("ReduceMean", self, axes=axes, keepdims=0)


class Adapter(Base):
    def __init__(self, device):
        if device != "cpu":
            raise NotImplementedError("this adapter runs only on the CPU")

    def __getattr__(self, name):
        raise NotImplementedError("this adapter runs only convolutional networks, forwards")

    def op(self, kind, *inputs, **attributes):
        name = f"value {len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, [x and x.name for x in inputs], [name], **attributes))
        return Value(self, name)

    def constant(self, value):
        return self.op("Constant", value=numpy_helper.from_array(np.array(value, "float32")))

    def relu(self, x):
        return self.op("Relu", x)

    def relu6(self, x):
        return self.op("Clip", x, self.constant(0), self.constant(6))

    def linear(self, x, weight, bias):
        return self.op("Gemm", x, weight, bias, transB=1)

    def conv(self, x, filters, stride=1, pad=0, groups=1):
        return self.op("Conv", x, filters, strides=[stride] * 2, pads=[pad] * 4, group=groups)

    def conv_up(self, x, filters):
        return self.op("ConvTranspose", x, filters, strides=[2, 2], pads=[1] * 4)

    def batch_norm(self, x, *parts):
        return self.op("BatchNormalization", x, *parts)

    def max_pool(self, x, side, stride, pad):
        return self.op("MaxPool", x, kernel_shape=[side] * 2, strides=[stride] * 2, pads=[pad] * 4)

    def enlarge(self, x):
        scales = self.constant([1, 1, 2, 2])
        return self.op("Resize", x, "", scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor")

    def concatenate(self, parts, axis):
        return self.op("Concat", *parts, axis=axis)

    def forward(self, model, weights):
        self.nodes = []
        shapes = {f"input {k}": x.shape for k, x in enumerate(model.batches()[0])}
        y = model.formula(self, {name: Value(self, name) for name in weights}, *[Value(self, name) for name in shapes])
        inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()]
        output = helper.make_tensor_value_info(y.name, TensorProto.FLOAT, None)
        constants = [numpy_helper.from_array(value, name) for name, value in weights.items()]
        graph = helper.make_graph(self.nodes, "model", inputs, [output], constants)
        whole = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
        session = onnxruntime.InferenceSession(whole.SerializeToString(), providers=["CPUExecutionProvider"])
        return lambda *batch: session.run(None, dict(zip(shapes, batch, strict=True)))
