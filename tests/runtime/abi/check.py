"""Lists the C ABI of a shared library and its header, and compares it with record.txt.

    check.py LIBRARY COMPILER [--update]

--update adds new lines to the record. It never drops one, since programs may depend on each.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

RECORD = Path(__file__).with_name("record.txt")
HEADER = Path(__file__).parents[3] / "runtime/include/halquant/halquant.h"


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def printed_by(statements, compiler):
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "abi.c"), Path(folder, "abi")
        body = "\n".join(statements)
        source.write_text(f'#include <stdio.h>\n#include "{HEADER}"\nint main(void) {{{body}}}')
        output_of(compiler, source, "-o", program)
        return output_of(program).splitlines()


def statements_for(struct, members, has_defaults):
    # A struct that starts with its size may grow, so only the others have theirs recorded.
    if not has_defaults:
        yield f'printf("struct {struct} has %zu bytes\\n", sizeof({struct}));'
    for member in members.split(";")[:-1]:
        name = re.search(r"(\w+)(\[.*\])?$", member)[1]
        yield f'printf("field {struct}: {member.strip()} at %zu", offsetof({struct}, {name}));'
        if has_defaults and name != "struct_size":
            yield (
                f'{{ {struct} s = {struct.upper()}_INIT; printf(", default bytes ");'
                f"for (size_t n = 0; n < sizeof s.{name}; n++)"
                f'  printf("%02x", ((unsigned char*)&s.{name})[n]); }}'
            )
        yield 'puts("");'


def listing(library, compiler):
    text = HEADER.read_text()
    macros = re.findall(r"^#define (HQ_\w+) \(?-?\d", text, re.M)
    text = re.sub(r"/\*.*?\*/|^#[^\n]*", "", re.sub(r"\\\n", "", text), flags=re.S | re.M)
    text = " ".join(text.split()).replace("( ", "(")

    symbols = output_of("nm", "--dynamic", "--defined-only", "--format=just-symbols", library)
    lines = [f"symbol {symbol}" for symbol in symbols.split()]
    lines += [f"function {found}" for found in re.findall(r"HQ_API ([^;]*);", text)]
    lines += re.findall(r"(typedef (?!struct)[^;]*);", text)
    constants = macros + re.findall(r"(HQ_\w+) =", text)
    statements = [f'printf("constant {name} = %d\\n", {name});' for name in constants]
    for struct, members in re.findall(r"typedef struct (\w+) \{(.*?)\}", text):
        statements += statements_for(struct, members, "struct_size" in members)
    return set(lines + printed_by(statements, compiler))


def main(library, compiler, *flags):
    found, recorded = listing(library, compiler), set(RECORD.read_text().splitlines())
    if "--update" in flags:
        recorded |= found
        RECORD.write_text("".join(f"{line}\n" for line in sorted(recorded)))
    for line in sorted(recorded - found):
        print(f"Gone or changed, which breaks programs: {line}")
    for line in sorted(found - recorded):
        print(f"New, and to be recorded with --update: {line}")
    return found != recorded


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
