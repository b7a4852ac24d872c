"""Describes the ABI that the public headers declare, and finds what a newer description breaks.

abidw reads a stub that is compiled from the headers alone. From the library it would take private
structs too, and miss the public ones that no function names, such as tbe_sparse_start.
"""

import re
import subprocess
import tempfile
from pathlib import Path
from xml.etree import ElementTree

TYPES = "types.xml"
CONSTANTS = "constants.txt"


def run(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def soname(library):
    return re.search(r"soname: \[(.*)\]", run("readelf", "-d", library))[1]


def _stub(declarations):
    functions = re.findall(r"^TBE_API ([^;]*);", declarations, re.M)
    typedef = r"typedef (?:[^;{(]*\{[^}]*\} (\w+);|[^;(]*\(\*(\w+)\)|[^;{(]*\b(\w+);)"
    types = ["".join(groups) for groups in re.findall(typedef, declarations)]
    return "".join([f"{each} {{}}\n" for each in functions] + [f"{t} *type_{t};\n" for t in types])


def _constants(includes, folder):
    """abidw sees neither macros nor anonymous enums, so a program prints them."""
    text = run("gcc", "-E", "-P", "-dD", "-", input=includes)
    names = set(re.findall(r"\bTBE_\w+", text)) - {"TBE_API"}
    names -= set(re.findall(r"^#define (TBE_\w+) *$", text, re.M))  # include guards
    lines = [
        f'puts("{name}");'  # every release changes these
        if name.startswith("TBE_VERSION_")
        else f'printf("{name} = %lld\\n", (long long)({name}));'
        for name in sorted(names)
    ]
    program = f"{includes}#include <stdio.h>\nint main(void) {{ {' '.join(lines)} }}\n"
    run("gcc", "-xc", "-", "-o", folder / "constants", input=program)
    return run(folder / "constants")


def describe(headers, library_name, target):
    paths = sorted(headers.resolve().glob("*.h"))
    includes = "".join(f'#include "{path}"\n' for path in paths)
    declarations = re.sub(r"/\*.*?\*/", "", "".join(p.read_text() for p in paths), flags=re.S)
    target.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "stub.c").write_text(includes + _stub(declarations))
        flags = f"-std=c11 -g -w -shared -fPIC -Wl,-soname,{library_name}"
        run("gcc", *flags.split(), "stub.c", "-o", "stub.so", cwd=folder)
        flags = (
            "--no-corpus-path --no-comp-dir-path --no-show-locs --no-architecture --no-elf-needed "
            "--no-parameter-names --type-id-style hash"
        )
        (target / TYPES).write_text(run("abidw", *flags.split(), "stub.so", cwd=folder))
        (target / CONSTANTS).write_text(_constants(includes, folder))


def _fields(struct):
    """Each as its name, its offset and its element."""
    return [
        (field[0].get("name"), int(field.get("layout-offset-in-bits")), field)
        for field in struct.findall("data-member")
    ]


def _undo_growth(old, new):
    """Takes away what a struct with a struct_size may gain: a longer end, and a use for `reserved`.

    abidiff's own suppression for appended fields would hide every other change to that struct.
    """
    recorded = {struct.get("name"): struct for struct in old.iter("class-decl")}
    for struct in new.iter("class-decl"):
        before = recorded.get(struct.get("name"))
        fields = [] if before is None else _fields(before)
        if not fields or fields[0][0] != "struct_size":
            continue
        size = int(before.get("size-in-bits"))
        spare = {offset: field for name, offset, field in fields if name == "reserved"}
        for _, offset, field in _fields(struct):
            if offset >= size or offset in spare:
                struct.remove(field)
        for field in spare.values():
            before.remove(field)
        struct.set("size-in-bits", str(min(size, int(struct.get("size-in-bits")))))


def breaks(old, new):
    """A report on two folders that describe() wrote. It is empty if `new` only adds to `old`."""
    kept = (new / CONSTANTS).read_text().splitlines()
    report = "".join(
        f"constant changed or removed: {line}\n"
        for line in (old / CONSTANTS).read_text().splitlines()
        if line not in kept
    )
    trees = [ElementTree.parse(folder / TYPES) for folder in (old, new)]
    _undo_growth(*trees)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("old.xml", "new.xml")]
        for tree, path in zip(trees, paths, strict=True):
            tree.write(path)
        # Harmless to a binary, a new name or const still breaks a caller's source.
        flags = "--harmless", "--no-added-syms", "--no-default-suppression"
        done = subprocess.run(["abidiff", *flags, *paths], stdout=subprocess.PIPE, text=True)
    return report + (f"abidiff: status {done.returncode}\n{done.stdout}" if done.returncode else "")
