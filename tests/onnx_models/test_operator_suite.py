"""ONNX's own operator tests, through the back end. docs/onnx.md says what is left out, and why.

Compiling them all takes a minute, so only the first of each op is compiled, and the rest run on NumPy.
`make test-models` compiles them all.
"""

import os
import re
import warnings
from collections import Counter

import numpy as np
from onnx.backend.test.case.node import collect_testcases

from symgraph.onnx import backend
from symgraph.onnx.standard import CODES
from tests.onnx_models.support import UNCOMPILED

COMPILED = np.inf if os.environ.get("SYMGRAPH_TEST_ONNX") == "all" else 1  # of the tests with the same ops
OUT_OF_SCOPE = "quant|qlinear|integer|sequence_|_sequence$|optional|string|training|image_decoder|tfidf|ai_onnx_ml"
LEFT_OUT = [
    "bitcast|deform_conv|melweightmatrix|scan_sum",
    "adagrad|adam|momentum|flexattention(?!.*expanded)",  # previews, in other domains
    "bernoulli",  # these expect the draws of NumPy
    # These ask for more than the precision of their dtype, and ONNX Runtime fails most too.
    "small_log_probability|sce_small_loss|attention_4d_causal_fp16|dft(_axis|_inverse)?(_opset19)?$",
    # Its last windows reach past the padding, and ONNX Runtime fails it too.
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
]


def in_scope(case):
    values = [value for inputs, outputs in case.data_sets for value in (*inputs, *outputs)]
    dense = all(isinstance(value, np.ndarray | np.generic) for value in values)
    ordinary = dense and {value.dtype.name for value in values} <= CODES.keys() - {"bfloat16"}
    return ordinary and not re.search("|".join([OUT_OF_SCOPE, *LEFT_OUT]), case.name)


def check(case, mode):
    prepared = backend.prepare(case.model, mode=mode)
    for inputs, outputs in case.data_sets:
        for found, expected in zip(prepared.run(inputs), outputs, strict=True):
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
            np.testing.assert_allclose(found, expected, case.rtol, case.atol)


def test_the_operator_tests_pass():
    failures = {}
    seen = Counter()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = list(filter(in_scope, collect_testcases(None)))
        for case in cases:
            ops = "several" if len(case.model.graph.node) > 1 else case.model.graph.node[0].op_type
            seen[ops] += 1
            try:
                check(case, None if seen[ops] <= COMPILED else UNCOMPILED)
            except Exception as error:
                failures[case.name] = repr(error)
    assert len(cases) > 1500
    assert not failures
