import copy
import json
import re
import shlex

import pytest
from running import ROOT, VERSION_1, script

from bench import ascend_costs, engines, results
from bench.common import Failure
from bench.dashboard import tables
from bench.dashboard.browser import offline_browser

COMMITTED = sorted((ROOT / "bench/results").glob("*.json"))
OLD = VERSION_1 / "results.json"
CHARTS = ["share", "size", "threads", "tuned", "change"]


@pytest.fixture(scope="module")
def browser():
    with offline_browser() as context:
        yield context


@pytest.fixture
def show(browser, tmp_path):
    """Opens the page of some runs. It may neither fail nor ask for anything."""
    page = browser.new_page()
    trouble = []
    page.on("pageerror", trouble.append)
    page.on("dialog", trouble.append)
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("request", lambda sent: sent.is_navigation_request() or trouble.append(sent.url))

    def open_runs(*runs):
        files = [tmp_path / f"{index}.json" for index in range(len(runs))]
        for file, run in zip(files, runs, strict=True):
            file.write_text(json.dumps(run))
        script("dashboard", *files, "-o", tmp_path / "page.html")
        page.goto((tmp_path / "page.html").as_uri())
        return page

    yield open_runs
    page.close()
    assert trouble == []


def traces(page, chart):
    return page.evaluate("id => document.getElementById(id).data ?? []", chart)


def labels(page, chart):
    return page.locator(f"#{chart} .ytick text").all_text_contents()


def test_a_file_of_version_1_fills_every_chart(show):
    run = results.load(OLD)
    page = show(run, run)
    for chart in CHARTS:
        assert page.locator(f"#{chart} .point").count() > 0, chart
    assert run["commit"] in page.inner_text("#about")

    rows = [row for row in run["rows"] if row["group"] == "memory"]
    drawn = {trace["name"]: trace["x"] for trace in traces(page, "share")}
    assert drawn.keys() == {"halquant", "PyTorch eager", "torch.compile"}
    for name, shares in drawn.items():
        assert shares == pytest.approx([results.share(row, name) for row in rows])
    tuned = [row for row in rows if "untuned_seconds" in row]
    gains = [row["untuned_seconds"] / row["contenders"]["halquant"]["seconds"] - 1 for row in tuned]
    assert traces(page, "tuned")[0]["x"] == pytest.approx(gains)
    assert traces(page, "threads")[0]["x"] == [1, 2]
    assert len(traces(page, "size")[0]["x"]) == 6


def test_the_filters(show):
    run = results.load(OLD)
    run["rows"] += [row | {"target": "other"} for row in run["rows"]]
    page = show(run)
    assert len(labels(page, "share")) == 4
    page.select_option("#target", "other")
    page.select_option("#operator", "quantize_row_divide")
    assert labels(page, "share") == ["quantize_row_divide"]
    assert [trace["name"] for trace in traces(page, "size")][1:] == ["copy, other"]
    page.select_option("#dtype", "f32")
    assert "No workload fits" in page.inner_text("#share")
    page.select_option("#group", "all")
    assert page.locator("#figures tr").count() == 2


def test_only_changes_beyond_the_noise_are_regressions(show):
    before = results.load(OLD)
    before["rows"] = [row | {"noise": 0.01} for row in before["rows"][:5]]
    after = copy.deepcopy(before)
    changes = [(1.2, 0.01), (1.2, 0.15), (1.02, 0), (0.7, 0.01), (1.5, 0.01)]
    for row, (slower, noise) in zip(after["rows"], changes, strict=True):
        row["contenders"]["halquant"]["seconds"] *= slower
        row["noise"] = noise
    after["rows"][4]["copy_seconds"] *= 1.25  # A busier machine is no regression.

    page = show(after, before)
    [line] = page.locator("#regressions .regression").all_inner_texts()
    assert before["rows"][0]["operator"] in line
    assert "-16.7%" in line
    page.select_option("#baseline", "none")
    assert page.locator(".regression").count() == 0


def race_on(gpu):
    """At 0.8 of the engines' times but in one cell, and a half of torch.compile's."""
    run = results.load(OLD) | {"name": "race", "hardware": {"gpu": f"{gpu}, driver 1"}}
    like, run["rows"] = run["rows"][0], []
    for (operator, dtype, *shape), best in engines.SECONDS.items():
        ours = best * (1.5 if (operator, shape) == ("add_norm_row", [64, 7168]) else 0.8)
        row = like | {"group": "decode", "target": "gpu", "operator": operator, "dtype": dtype}
        row |= {"shape": shape, "calls": 20 if shape[0] < 1000 else 1, "copy_seconds": 0.9 * ours}
        contenders = {"halquant": {"seconds": ours}, "torch.compile": {"seconds": 2 * ours}}
        run["rows"].append(row | {"contenders": contenders})
    return run


def table_of(view, run):
    return tables.filled(f"<!-- {view} of race, gpu -->\n<!-- end -->", [run]).splitlines()[3:-1]


def lines(page, table):
    return [line.split("\t") for line in page.locator(f"#{table} tr").all_inner_texts()[1:]]


def test_the_race_on_the_engines_gpu(show):
    run = race_on("NVIDIA H100 80GB HBM3")
    page = show(run)
    mean = f"{(0.8**47 * 1.5) ** (1 / 48):.2f}"
    standing = ["48", mean, "1.50", "add_norm_row 64x7168"]
    assert lines(page, "standings")[0] == ["best engine", "gpu", *standing]
    assert table_of("standings", run)[0] == f"| best engine | {' | '.join(standing)} |"
    assert "SGLang 1.0.1" in page.inner_text("#engines")
    assert [(one["name"], len(one["x"])) for one in traces(page, "race")] == [
        ("best engine", 48),
        ("torch.compile", 48),
    ]
    assert lines(page, "cells")[3][1:] == ["59.6", "90%", "74.5 (0.80)", "119 (0.50)"]
    assert table_of("decode", run)[0] == (
        "| quantize_row_divide | 4096 | 1.79 (0.80) | 1.94 (0.80) | 2.82 (0.80) | 59.6 (0.80) "
        "| 90 | 3.58 | 3.89 | 5.63 | 119 |"
    )


@pytest.mark.parametrize("gpu", ["NVIDIA H200", "NVIDIA H100 PCIe"])
def test_another_gpu_is_not_compared_with_the_engines(show, gpu):
    run = race_on(gpu)
    page = show(run)
    assert [line[:5] for line in lines(page, "standings")] == [
        ["torch.compile", "gpu", "48", "0.50", "0.50"]
    ]
    assert lines(page, "cells")[3][1:] == ["59.6", "90%", "119 (0.50)"]
    assert [line.split(" | ")[0] for line in table_of("standings", run)] == ["| torch.compile"]
    assert "| 4096 | 1.79 | 1.94 | 2.82 | 59.6 | 90 | 3.58 |" in table_of("decode", run)[0]


def test_the_table_of_experts():
    run = race_on("any")
    like = run["rows"][3]
    run["rows"] = [like | {"group": "memory"}]
    for used, seconds in {"all": 2e-4, "eighth": 3e-5, "none": 5e-6}.items():
        row = like | {"group": "experts", "operator": f"swiglu_counts_{used}"}
        run["rows"].append(row | {"contenders": {"halquant": {"seconds": seconds}}})
    assert table_of("experts", run) == ["| swiglu | 200 (100.0) | 30 (15.0) | 5 (2.5) |"]


def test_the_sweep_of_widths_shows_a_cliff(show):
    run = results.load(OLD)
    like, shares = run["rows"][0], {8: 0.5, 33: 0.125, 4096: 1}
    for width, share in shares.items():
        row = like | {"group": "widths", "shape": [2**20 // width, width], "copy_seconds": share}
        run["rows"].append(row | {"contenders": {"halquant": {"seconds": 1}}})
    [line] = traces(show(run), "widths")
    assert dict(zip(line["x"], line["y"], strict=True)) == shares


def test_ascends_costs_are_shown_as_a_model(show):
    page = show(results.load(OLD))
    costs = ascend_costs.load()
    assert {line[0]: line[-1] for line in lines(page, "ascend")}.keys() == costs.keys()
    assert page.locator("h2", has_text="a model, not a measurement").count() == 1
    page.select_option("#dtype", "f32")
    cycles = {line[0]: float(line[-1]) for line in lines(page, "ascend")}
    expected = {name: cost["cycles"] for name, cost in costs.items() if "_f32_" in name}
    assert cycles == pytest.approx(expected, abs=0.0051)


def test_names_from_the_files_stay_text(show):
    text = "</script><img src=x onerror=alert(1)><b>&amp;</b> %{x} @CHARTS@ <!-- \\ é"
    run = results.load(OLD) | {"name": text, "commit": text, "hardware": {text: text}}
    run["rows"].append(copy.deepcopy(run["rows"][0]) | {"group": "decode"})
    for row in run["rows"]:
        row |= {"operator": text + row["operator"], "target": text, "dtype": text}
        row["contenders"] |= {text: {"seconds": 1}, "__proto__": {"skipped": text}}
    page = show(run, run)
    assert page.locator("main img, main b, header img, main tspan[style]").count() == 0
    assert all(label.startswith(text) for label in labels(page, "share"))
    for chart in ("share", "size", "threads", "race"):
        assert any(text in one for one in page.locator(f"#{chart} .legendtext").all_text_contents())
    for place in ("about", "run", "operator", "figures", "standings", "cells"):
        assert text in page.text_content(f"#{place}")

    marked = "<!-- widths of a, b -->\n<!-- end -->"
    odd = {"group": "widths", "target": "b", "operator": "<b>|*x* _y_\n", "shape": [2, 8]}
    rows = [row | odd for row in run["rows"]]
    table = tables.filled(marked, [run | {"name": "a", "rows": rows}])
    assert "| &#60;b&#62;&#124;&#42;x&#42; &#95;y&#95;&#10; |" in table


def test_the_committed_results_are_shown(show):
    page = show(*map(results.load, COMMITTED))
    assert len(labels(page, "share")) >= 37


def test_the_docs_follow_the_committed_results():
    """scripts/dashboard --docs rewrites them."""
    text = (ROOT / "docs/performance.md").read_text()
    emptied = tables.MARKED.sub(r"\1\5", text)
    assert emptied != text
    assert tables.filled(emptied, list(map(results.load, COMMITTED))) == text


def test_a_run_of_a_few_workloads_fills_a_table_of_its_own():
    run = results.load(OLD) | {"name": "few"}
    row = next(row for row in run["rows"] if row["group"] == "memory")
    slower = {"quantize_mxfp4": 2, "quantize_nvfp4": 4, "dequantize_mxfp4": 1}
    run["rows"] = [
        row
        | {"operator": name, "target": "a"}
        | {"contenders": {"halquant": {"seconds": times * row["copy_seconds"]}}}
        for name, times in slower.items()
    ]
    assert tables.filled("<!-- kinds of few, a -->\n<!-- end -->", [run]).splitlines()[3:-1] == [
        "| from MX, NVFP4 or int4 | 100 |",
        "| to MX, NVFP4 or int4 | 25 to 50 |",
    ]
    for view in tables.VIEWS.keys() - {"kinds"}:
        with pytest.raises(Failure, match=f"nothing for <!-- {view} of few"):
            tables.filled(f"<!-- {view} of few, a -->\n<!-- end -->", [run])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("{", "[", "is not JSON"),
        ("halquant-bench", "other", "is not a halquant-bench file"),
        ('"version": 1', '"version": 2', "has version 2; this release reads 1"),
        (r'"copy_seconds": [^,]+', '"copy_seconds": NaN', "row 1: copy_seconds must be a number"),
        (r'"seconds": [^,}]+', '"seconds": "3"', "row 1, halquant: seconds must be a number"),
        (r'"shape": \[', '"shape": ["x", ', "row 1: shape must be a list of sizes"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, old, new, cause):
    path = tmp_path / "bad.json"
    path.write_text(re.sub(old, new, OLD.read_text(), count=1))
    with pytest.raises(Failure, match=f"bad.json.*{cause}"):
        results.load(path)


def test_a_result_file_is_never_the_output(tmp_path):
    path = tmp_path / "run.json"
    path.write_bytes(b"\xef\xbb\xbf" + OLD.read_bytes())
    assert "one of the result files" in script("dashboard", path, "-o", path, code=1)
    assert "No such file" in script("dashboard", tmp_path / "missing.json", code=1)
    assert results.load(path) == results.load(OLD)


def test_the_manuals_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for line in re.findall(r"^    scripts/(.*)", (ROOT / "docs/benchmarks.md").read_text(), re.M):
        script(*shlex.split(line))
    page = (tmp_path / "page.html").read_text()
    assert 0 < page.index('"name": "after"') < page.index('"name": "before"')
