import doctest
import inspect
import subprocess
import typing
from importlib import metadata, resources

import numpy
import pytest
import torch
from cases import CASES
from support import run_python

import halquant

SYMMETRIC = "weight, scale, eps=0.0001, min_v=-128.0, max_v=127.0"
ASYMMETRIC = "weight, scale, offset, group_size=128, bit=4, eps=0.0001, clip_val=0.99"
SIGNATURES = {
    "quantize": "x, format='e4m3', block=None, rule=None, amax_floor=0.0, *, scale_max=None, "
    "scale_layout='plain', scale=None, global_scale=None, counts=None, out=None",
    "quantize_with_transpose": "x, format='e4m3', block=None, rule=None, amax_floor=0.0, *, "
    "scale_max=None, scale_layout='plain'",
    "quantize_rms_norm": "x, gamma, residual=None, epsilon=1e-06, *, gamma_offset=0.0, "
    "return_norm=False, format='e4m3', block=None, rule=None, amax_floor=0.0, scale_max=None, "
    "scale_layout='plain', scale=None, global_scale=None, counts=None, out=None",
    "quantize_swiglu": "x, limit=None, format='e4m3', block=None, rule=None, amax_floor=0.0, *, "
    "scale_max=None, scale_layout='plain', scale=None, global_scale=None, counts=None, out=None",
    "dequantize": "codes, scales, block=None, dtype='bfloat16', *, format=None, global_scale=None, "
    "scale_layout=None",
    "global_scale": "x",
    "fp8_quant": "x",
    "fp8_quant_blockwise": "x, epsilon=0.0, input_transpose=False, output_scale_transpose=True, "
    "return_transpose_only=False, using_pow2_scale=True, using_ue8m0_scale=False, "
    "quant_method='1x128', output_type='e4m3'",
    "rms_norm_quant": "x, gamma, beta, scale, offset, epsilon=1e-06, dst_dtype='int8'",
}
for forward, gradient, parameters in [
    ("fake_quantize_per_channel_affine", "dy", "x, scale, zero_point, axis, quant_min, quant_max"),
    ("fake_quantize_per_tensor_affine", "dy", "x, scale, zero_point, quant_min, quant_max"),
    ("qat_symmetric_per_channel", "g", SYMMETRIC),
    ("qat_symmetric_per_tensor", "g", SYMMETRIC),
    ("qat_asymmetric_per_group", "g", ASYMMETRIC),
]:
    SIGNATURES |= {forward: parameters, f"{forward}_backward": f"{gradient}, {parameters}"}


def test_every_function_has_a_signature_here_and_a_case():
    assert set(halquant.__all__) == set(SIGNATURES) == {case.name for case in CASES}


@pytest.mark.parametrize("name", SIGNATURES)
def test_signature_annotations_and_docstring(name):
    function = getattr(halquant, name)
    given = inspect.signature(function).parameters
    bare = [parameter.replace(annotation=parameter.empty) for parameter in given.values()]
    assert str(inspect.Signature(bare)) == f"({SIGNATURES[name]})"
    assert set(typing.get_type_hints(function)) == {*given, "return"}
    assert function.__doc__


@pytest.mark.parametrize(
    "name", ["quantize", "quantize_rms_norm", "quantize_swiglu", "dequantize", "global_scale"]
)
def test_the_examples_in_docstrings(name):
    names, text = {"numpy": numpy, "halquant": halquant}, getattr(halquant, name).__doc__
    examples = doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert attempted and not failed


def test_is_typed_and_has_the_version_of_its_runtime():
    assert (resources.files("halquant") / "py.typed").is_file()
    assert halquant.__version__ == metadata.version("halquant")


def test_extension_links_no_framework_and_exports_no_kernel():
    def read(*command):
        return subprocess.check_output([*command, halquant._native.__file__], text=True)

    needed = [line for line in read("readelf", "--dynamic").splitlines() if "NEEDED" in line]
    assert needed
    assert not [line for line in needed for word in ("torch", "c10", "cuda", "omp") if word in line]
    exported = read("nm", "--dynamic", "--defined-only")
    assert "PyInit__native" in exported
    assert "hq_" not in exported


def test_numpy_calls_never_import_torch():
    printed = run_python("""
        import sys, numpy, halquant
        y = halquant.dequantize(*halquant.quantize(numpy.ones(4, "float32")))
        print(y.dtype, "torch" in sys.modules)
        print(halquant.nn.QATLinear.__name__, "torch" in sys.modules)
    """)
    assert printed.splitlines() == ["bfloat16 False", "QATLinear True"]


def test_a_pytorch_without_the_shortcuts(device):
    source = """
        import sys, torch, halquant
        del torch.Tensor.__dlpack_c_exchange_api__
        del torch._C._dynamo.guards._empty_strided_cpu, torch._C._dynamo.guards._empty_strided_cuda
        x = (torch.arange(6.0, device=sys.argv[1]) * 448).view(2, 3)[:, :2]
        _, scales = halquant.quantize(x, block=(1, 128), scale_layout="deepgemm")
        print(scales.flatten().tolist(), scales.stride(), scales.device.type)
    """
    assert run_python(source, device) == f"[1.0, 4.0] (1, 4) {device}\n"


def test_this_pytorch_has_the_shortcuts(device, monkeypatch):
    x = torch.full((2, 3), 448.0, device=device)
    halquant.quantize(x)
    monkeypatch.setattr(torch, "empty_strided", None)
    monkeypatch.setattr(torch.Tensor, "stride", None)
    assert halquant.quantize(x)[1].tolist() == [1.0, 1.0]
