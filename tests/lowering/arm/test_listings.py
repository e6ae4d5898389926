"""Emulation says nothing about speed, so these read the machine code of the NEON kernels.

Arguments: the folder of generated kernels, objdump, and the C compiler.
"""

import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

KERNELS, OBJDUMP, COMPILER = sys.argv[1:4]

BRANCH = re.compile(r"b|b\.\w+|bl|blr|cbn?z|tbn?z|ret")
VECTOR_OPERAND = re.compile(r"\bv\d+\.\d+[bhsd]|\bq\d")
# Sixteen 4-bit codes are half a register.
VECTOR_LOAD = re.compile(r"ld\w+ ([qd]\d|\{v\d)")
VECTOR_STORE = re.compile(r"st\w+ ([qd]\d|\{v\d).*\[x")  # Not to the stack.
FUSED_OR_ESTIMATED = re.compile(r"fml[as]l?2?|fn?madd|fn?msub|frecp[es]|frsqrt[es]")


class Listing:
    def __init__(self, path):
        command = [OBJDUMP, "--disassemble", "--reloc", "--no-show-raw-insn", path]
        text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        self.calls = set(re.findall(r"R_AARCH64_CALL26\s+(?!halquant_)(\w+)", text))
        self.instructions = [
            (int(address, 16), name, operands)
            for address, name, operands in re.findall(r"^ +(\w+):\t(\S+)\t?(.*)", text, re.M)
        ]

    def inner_loops(self):
        """The code from each backward branch's target to it, unless that holds a smaller such run.

        It may hold forward branches, such as those on a kernel's options.
        """
        spans = []
        for address, name, operands in self.instructions:
            target = re.search(r"(\w+) <", operands)
            if BRANCH.fullmatch(name) and name != "bl" and target and int(target[1], 16) < address:
                spans.append((int(target[1], 16), address))
        for start, end in spans:
            if not any(start <= first and last < end for first, last in spans):
                code = self.instructions
                yield [f"{name} {operands}" for at, name, operands in code if start <= at <= end]

    def has_vector_loop(self, access):
        """Whether some inner loop is mostly vector code, and has that access."""
        return any(
            2 * sum(bool(VECTOR_OPERAND.search(line)) for line in loop) > len(loop)
            and any(access.match(line) for line in loop)
            for loop in self.inner_loops()
        )

    def inexact(self):
        return {name for _, name, _ in self.instructions if FUSED_OR_ESTIMATED.fullmatch(name)}


class Kernels(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        files = sorted(Path(KERNELS).glob("neon*/*.o"))
        cls.listings = {f"{file.parent.name}/{file.stem}": Listing(file) for file in files}

    def expect_of_each(self, holds, but=()):
        names = [name for name in self.listings if not any(word in name for word in but)]
        self.assertTrue(names)
        self.assertEqual([name for name in names if not holds(self.listings[name])], [])

    def test_inputs_are_read_by_a_vector_loop(self):
        self.expect_of_each(lambda code: code.has_vector_loop(VECTOR_LOAD))

    def test_outputs_are_written_by_a_vector_loop(self):
        # These have only small outputs.
        reductions = ("/total_", "/maximum_", "/tile_maxima_")
        self.expect_of_each(lambda code: code.has_vector_loop(VECTOR_STORE), but=reductions)

    def test_nothing_is_fused_or_estimated(self):
        self.expect_of_each(lambda code: not code.inexact())

    def test_no_arithmetic_is_left_to_a_library(self):
        self.expect_of_each(lambda code: code.calls <= {"memcpy", "memset"})


class Rules(unittest.TestCase):
    def compiled(self, expression):
        source = (
            "float rintf(float);\n"
            f"void f(float* x, int n) {{ for (int i = 0; i < n; i++) x[i] = {expression}; }}"
        )
        with tempfile.NamedTemporaryFile(suffix=".o") as file:
            flags = ["-O2", "-fno-tree-vectorize", "-fno-builtin", "-xc", "-c", "-"]
            subprocess.run([COMPILER, *flags, "-o", file.name], input=source, text=True, check=True)
            return Listing(file.name)

    def test_they_see_a_scalar_loop_and_a_fused_operation(self):
        code = self.compiled("x[i] * x[i] + 3")
        self.assertEqual(len(list(code.inner_loops())), 1)
        self.assertFalse(code.has_vector_loop(VECTOR_LOAD) or code.has_vector_loop(VECTOR_STORE))
        self.assertEqual(code.inexact(), {"fmadd"})

    def test_they_see_a_call(self):
        self.assertEqual(self.compiled("rintf(x[i])").calls, {"rintf"})


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
