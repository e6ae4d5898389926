"""Turns result files of scripts/bench into one page, which works offline."""

import argparse
from pathlib import Path

from bench import results
from bench.common import ROOT, Failure, run, write_whole
from bench.dashboard import page, tables


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/dashboard", description=__doc__)
    add = parser.add_argument
    add("files", type=Path, nargs="*", help="the first is shown, and compared with the second")
    add("-o", "--output", type=Path, default=ROOT / "build/dashboard.html")
    add("--docs", action="store_true", help="also rewrite the docs' tables and the README's chart")
    options = parser.parse_args()

    files = options.files or sorted((ROOT / "bench/results").glob("*.json"))
    runs = [results.load(file) for file in files]
    if options.output.exists() and any(map(options.output.samefile, files)):
        raise Failure(f"the output, {options.output}, is one of the result files")
    write_whole(options.output, page.render(runs))
    print(f"Wrote {options.output}")
    if options.docs:
        from bench.dashboard.browser import share_chart

        document = ROOT / "docs/performance.md"
        write_whole(document, tables.filled(document.read_text(encoding="utf-8"), runs))
        write_whole(ROOT / "docs/share.svg", share_chart(options.output))


run(main)
