"""scripts/bench without its installing and building, for a program that was built elsewhere."""

import runpy

runpy.run_module("bench.peers", run_name="__main__")
