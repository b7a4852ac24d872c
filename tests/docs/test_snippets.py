"""Every block of code in the README and the docs works, and a wrong one would fail."""

import kinds
import pytest
from snippets import find, in_the_docs

SNIPPETS = in_the_docs()
FRAGMENTS = [each for each in SNIPPETS if each.kind == "c" and "int main(" not in each.code]


def label(snippet):
    """For -k: where it is, its kind, and what it needs."""
    needs = "-peers" if kinds.PEERS.search(snippet.code) else "-torch" * ("torch" in snippet.code)
    return f"{snippet.place}-{snippet.kind}{needs}"


@pytest.mark.parametrize("snippet", SNIPPETS, ids=label)
def test_snippet(place, snippet):
    kinds.run(place, snippet)


@pytest.mark.parametrize("snippet", FRAGMENTS, ids=label)
def test_fragment_on_an_emulated_gpu(place, snippet):
    kinds.run_c(place, snippet.code, emulated=True)


def test_the_quick_start_is_on_the_front_page():
    shown = [each.code for each in SNIPPETS if each.place.startswith("README")]
    assert kinds.QUICKSTART.read_text() in shown


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ("```ruby\nputs 1\n```", "kind 'ruby'"),
        ("```\nmake test\n```", "give a block of code its kind"),
        ("Run:\n\n    make test", "kind 'indented'"),
        ("- Run:\n  ~~~sh\n  false\n  ~~~", "'false'"),
        ("```python\nprint(1)  # prints 2\n```", "it prints .1"),
        ("```python\nimport numpy\nx = numpy.ones(3)  # shape (4,)\n```", r"\(3,\)"),
        ("```diff\n-import os\n+import nothing_\n```", "No module named 'nothing_'"),
        ("```c\ntbe_forward(layout, weights, &batch, NULL, NULL);\n```", "NULL"),
        ("```c\ntbe_table table = {sizeof table, .rows = -1, .width = 4};\n```", "-1"),
        ("```cpp\n#include <tbe/torch.h>\nint x = tbe_torch_register();\n```", "conversion"),
        ("```cmake\nfind_package(tbe 99 REQUIRED)\n```", "requested version"),
        ("```sh\ntbe info\ntbe info --nothing\n```", "--nothing"),
        ("```sh\nmake nothing\n```", "No rule to make target"),
        ("```sh\nmake install PREFIKS=/there\n```", "ignores PREFIKS"),
    ],
)
def test_a_wrong_block_fails(place, block, message):
    with pytest.raises(AssertionError, match=message):
        for snippet in find("page", block + "\n"):
            kinds.run(place, snippet)
