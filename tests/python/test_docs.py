"""The manual's examples run, and what it lists is what there is."""

import inspect
import re
import textwrap
from pathlib import Path

import pytest
import torch

import halquant

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text(), re.S)


def test_the_readme_quotes_examples_that_are_run():
    blocks = dict(code_blocks("README.md"))
    assert blocks.keys() == {"python", "c"}
    assert blocks["python"] == (ROOT / "examples/quickstart.py").read_text()
    assert textwrap.indent(blocks["c"], "  ") in (ROOT / "tests/consumer/quantize.c").read_text()


@pytest.mark.parametrize(
    ("page", "program"),
    [("docs/c-api.md", "tests/consumer/mxfp4.c"), ("docs/serving.md", "examples/serving.c")],
)
def test_a_page_quotes_a_c_program_that_is_run(page, program):
    [code] = [code for language, code in code_blocks(page) if language == "c"]
    assert code in (ROOT / program).read_text()


def test_the_examples_of_the_python_page():
    """Each goes on from those before it, and `y` stands for `x` as nearly as its format can."""
    blocks = [code for _, code in code_blocks("docs/python.md")]
    names = {}
    for code, error in zip(blocks, [0.15, 0.12, 0.04, 0.04], strict=True):
        exec(code, names)
        x, y = (torch.as_tensor(values).float() for values in (names["x"], names.pop("y")))
        assert (y - x).norm() < error * x.norm()


def test_the_examples_of_the_serving_page():
    def swiglu():
        gates, ups = names["gate_up"].float().chunk(2, -1)
        return torch.nn.functional.silu(gates) * ups

    def norm(name):
        return torch.nn.functional.rms_norm(names[name].float(), [4096])

    blocks = [code for language, code in code_blocks("docs/serving.md") if language == "python"]
    meanings = [lambda: norm("residual"), swiglu, lambda: norm("x"), swiglu]
    names = {}
    for code, meaning in zip(blocks, meanings, strict=True):
        exec(code, names)
        block = (1, 128) if "(1, 128)" in code else "row"
        y, expected = halquant.dequantize(names["codes"], names["scales"], block), meaning()
        if "counts" in code:
            used = torch.arange(128, device=y.device) < names["counts"][:, None]
            y, expected = y[used], expected[used]
        assert (y - expected).norm() < 0.04 * expected.norm()


def test_the_signatures():
    found = re.findall(r"^\| `([a-z0-9_]+)(\(.+?\))`", (ROOT / "docs/python.md").read_text(), re.M)
    forward = {name for name in halquant.__all__ if not name.endswith("_backward")}
    assert {name for name, _ in found} == forward

    def parameters(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    for name, arguments in found:
        documented = eval(f"lambda {arguments[1:-1]}: None")
        assert parameters(documented) == parameters(getattr(halquant, name))


def test_the_error_message():
    [message] = re.findall(r"^    hq_quantize: (.*)", (ROOT / "docs/c-api.md").read_text(), re.M)
    out = torch.empty(4, 256, dtype=torch.float8_e4m3fn), torch.empty(4, 1)
    with pytest.raises(ValueError, match=re.escape(message)):
        halquant.quantize(torch.ones(4, 256), block=(1, 128), out=out)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https://)([^)]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
