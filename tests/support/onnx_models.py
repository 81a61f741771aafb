"""Small ONNX models, built by hand."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def node(op, inputs, output, **attributes):
    return helper.make_node(op, inputs.split(" ") if inputs else [], output.split(), **attributes)


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


def info(name, shape=None, dtype=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, dtype, shape)


def save_model(nodes, shape=(1, 3, 8, 8), opset=17, declared=(), functions=(), dtype=TensorProto.FLOAT, **stored):
    """Writes a model whose input is x, unless `shape` is a dict, and whose output is y."""
    inputs = [info(name, dims, dtype) for name, dims in (shape if isinstance(shape, dict) else {"x": shape}).items()]
    tensors = [numpy_helper.from_array(np.asarray(array), name) for name, array in stored.items()]
    graph = helper.make_graph(nodes, "net", inputs, [info("y")], tensors, value_info=declared)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], functions=functions), "m.onnx")
    return "m.onnx"
