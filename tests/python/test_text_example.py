"""examples/text finds a model's word table, pools it in three formats, and names what it lacks."""

import importlib
import re
import sys
from pathlib import Path

import pytest
import torch

EXAMPLE = Path(__file__).parents[2] / "examples/text"
WORDS = ["[UNK]", "[CLS]", "cat", "dog", "sleeps", "rain", "falls"]
SENTENCES = ["cat sleeps", "rain falls", "dog sleeps", "rain " * 300]
TABLE = torch.randn(len(WORDS), 32, generator=torch.Generator().manual_seed(0))
NAME = "bert.embeddings.word_embeddings.weight"


@pytest.fixture
def example(monkeypatch):
    pytest.importorskip("huggingface_hub")
    pytest.importorskip("tokenizers", "1")
    monkeypatch.syspath_prepend(EXAMPLE)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return importlib.import_module("sentences")


def write_model(folder, tensors):
    from safetensors.torch import save_file

    save_file({name: each.clone() for name, each in tensors.items()}, folder / "model.safetensors")


@pytest.fixture
def folder(example, tmp_path):
    """Its tokenizer pads, truncates and adds a token, none of which belongs in a mean."""
    import tokenizers

    vocabulary = {word: row for row, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        [{"ids": [1]}, {"seq": "A"}]
    )
    tokenizer.padding = tokenizers.Padding(length=8)
    tokenizer.truncation = tokenizers.Truncation(max_length=1)
    tokenizer.save(tmp_path / "tokenizer.json")
    write_model(tmp_path, {NAME: TABLE, "positions": torch.ones(9, 32), "bias": torch.ones(9)})
    return tmp_path


@pytest.fixture
def run(example, capsys):
    def run(*arguments):
        """Each sentence's cosine and neighbour; each format's bytes, error and agreements."""
        example.main(list(map(str, arguments)))
        output = capsys.readouterr().out
        pairs = re.findall(r"  (\S+)  .* -> (.*)", output)
        formats = re.findall(r"(\w+): (\d+) bytes .* (\S+)% .* (\d+) of", output.replace(",", ""))
        return (
            [(float(cosine), other) for cosine, other in pairs],
            {name: tuple(map(float, figures)) for name, *figures in formats},
        )

    return run


def means(table, bags):
    return torch.stack([table[bag].double().mean(0) for bag in bags])


def expected_formats(table, bags):
    """By the formats' definitions, if no sentence changes its neighbour."""
    lowest, highest = table.aminmax(dim=1, keepdim=True)
    step = (highest - lowest) / 255
    rounded = {"fp16": table.half(), "int8": ((table - lowest) / step).round() * step + lowest}
    sizes = {"fp16": 2 * table.numel(), "int8": table.numel() + 8 * len(table)}
    exact, expected = means(table, bags), {}
    for name, values in rounded.items():
        error = ((means(values, bags) - exact).norm(dim=1) / exact.norm(dim=1)).max().item()
        expected[name] = sizes[name], pytest.approx(100 * error, abs=0.001), len(bags)
    return expected


def test_it_pools_a_folders_table(run, folder):
    pairs, formats = run("--model", folder, *SENTENCES)
    bags = [[WORDS.index(word) for word in sentence.split()] for sentence in SENTENCES]
    exact = means(TABLE, bags)
    for own, other, (cosine, neighbour) in zip(exact, [2, 3, 0, 1], pairs, strict=True):
        assert neighbour == SENTENCES[other]
        assert abs(cosine - torch.cosine_similarity(own, exact[other], 0)) < 0.001
    assert formats == expected_formats(TABLE, bags)


def test_a_table_of_another_name_and_type_can_be_chosen(run, folder):
    write_model(folder, {NAME: torch.ones(7, 8), "vectors": TABLE.bfloat16()})
    assert run("--model", folder, "--table", "vectors", *SENTENCES)[1]["fp16"][0] == 7 * 32 * 2


@pytest.mark.parametrize(
    ("tensors", "flags", "message"),
    [
        ({NAME: TABLE[:6]}, [], "no word table: no matrix has a row for each of 7 tokens"),
        ({"vectors": TABLE}, [], "cannot tell which .* --table one of vectors$"),
        ({NAME: TABLE, "wte.weight": TABLE}, [], f"cannot tell which .* {NAME}, wte.weight$"),
        ({NAME: TABLE}, ["--table", "other"], f"other is no word table; .* {NAME}$"),
        ({NAME: TABLE.to(torch.int8)}, [], "holds torch.int8"),
        ({NAME: TABLE * 1e6}, [], "row 0"),
        ({NAME: TABLE}, [" "], "no token in ' '"),
    ],
)
def test_a_bad_table_or_sentence_is_named(run, folder, tensors, flags, message):
    write_model(folder, tensors)
    with pytest.raises(SystemExit, match=message):
        run("--model", folder, *flags, *SENTENCES)


@pytest.mark.parametrize("name", ["tokenizer.json", "model.safetensors"])
def test_a_damaged_or_missing_file_is_named(run, folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-9])
    with pytest.raises(SystemExit, match=f"{name} (holds no usable|cannot be read)"):
        run("--model", folder)
    (folder / name).unlink()
    with pytest.raises(SystemExit, match=f"the folder has no {name}"):
        run("--model", folder)


def test_a_missing_model_is_named(run, folder, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(SystemExit, match="no such folder, and this is not a model's name"):
        run("--model", folder / "missing")
    with pytest.raises(SystemExit, match="name the folder"):
        run("--model", folder / "model.safetensors")
    with pytest.raises(SystemExit, match=r"nobody/nothing: .* the Hub did not give"):
        run("--model", "nobody/nothing")


def test_the_default_model_pairs_the_sample_sentences(example, run):
    try:
        tokenizer = example.load_tokenizer(example.MODEL)
        _, table = example.load_word_table(example.MODEL, tokenizer.get_vocab_size(), None)
    except ConnectionError as error:
        pytest.skip(f"{example.MODEL} cannot be downloaded: {error}")
    pairs, formats = run()
    assert table.shape == (30522, 384)
    assert [other for _, other in pairs] == [example.SENTENCES[k ^ 1] for k in range(8)]
    bags = [tokenizer.encode(each, add_special_tokens=False).ids for each in example.SENTENCES]
    assert formats == expected_formats(table, bags)
