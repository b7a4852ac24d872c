"""Finds each sentence's nearest neighbour, from a model's word table in FP32, FP16 and int8.

A sentence's vector is the mean of its tokens' rows. These are static word vectors: none of the
model's layers run, so they are not its own sentence embeddings, and word order is lost.

pip install huggingface_hub safetensors "tokenizers>=1"
python examples/text/sentences.py [--model NAME_OR_FOLDER] ["A sentence." "Another." ...]
"""

import argparse
import sys

import torch
from pretrained import load_tokenizer, load_word_table
from tokenizers import CompiledTokenizer
from torch import Tensor, nn

from densetbe.torch import pack

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "A kitten sleeps on the sofa.",
    "The cat is napping on a couch.",
    "Shares fell as investors sold.",
    "The stock market dropped sharply.",
    "Bake the bread in a hot oven.",
    "This recipe needs flour and yeast.",
    "Heavy rain is forecast for tomorrow.",
    "Storms will bring wet weather tonight.",
]


def tokenize(tokenizer: CompiledTokenizer, sentences: list[str]) -> tuple[Tensor, Tensor]:
    """The ids and offsets that nn.EmbeddingBag takes."""
    bags = [each.ids for each in tokenizer.encode_batch(sentences, add_special_tokens=False)]
    if [] in bags:
        raise ValueError(f"its tokenizer finds no token in {sentences[bags.index([])]!r}")
    offsets = torch.tensor([0, *map(len, bags[:-1])]).cumsum(0)
    return torch.tensor([token for bag in bags for token in bag]), offsets


def find_nearest(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """For each vector, the highest cosine with another, and that one's number."""
    directions = nn.functional.normalize(vectors)
    return (directions @ directions.T).fill_diagonal_(-torch.inf).max(dim=1)


def compare(table: Tensor, sentences: list[str], ids: Tensor, offsets: Tensor) -> None:
    plain = nn.EmbeddingBag.from_pretrained(table, mode="mean")
    exact = plain(ids, offsets)
    cosines, nearest = find_nearest(exact)
    print("The nearest sentences in FP32, and their cosines:")
    for sentence, cosine, other in zip(sentences, cosines, nearest, strict=True):
        print(f"  {cosine:.3f}  {sentence} -> {sentences[other]}")

    print(f"\nfp32: {table.nbytes:,} bytes")
    for precision in ("fp16", "int8"):
        packed = pack(plain, weights_precision=precision)
        vectors = packed(ids, offsets)
        size = sum(weights.nbytes for weights in packed.parameters())
        error = ((vectors - exact).norm(dim=1) / exact.norm(dim=1)).nan_to_num(0, torch.inf).max()
        same = (find_nearest(vectors)[1] == nearest).sum()
        print(
            f"{precision}: {size:,} bytes ({size / table.nbytes:.0%}), vectors within {error:.3%} "
            f"of FP32's, the same nearest sentence for {same} of {len(sentences)}"
        )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sentences", nargs="*", default=SENTENCES, help="default: eight samples")
    parser.add_argument(
        "--model",
        default=MODEL,
        help="a model on the Hugging Face Hub, or a folder with tokenizer.json and "
        "model.safetensors (default: %(default)s)",
    )
    parser.add_argument("--table", help="the word table's name, if it is an unusual one")
    chosen = parser.parse_args(arguments)
    if len(chosen.sentences) < 2:
        parser.error("give at least two sentences, each in quotes")
    try:
        tokenizer = load_tokenizer(chosen.model)
        ids, offsets = tokenize(tokenizer, chosen.sentences)
        name, table = load_word_table(chosen.model, tokenizer.get_vocab_size(), chosen.table)
        print(f"{chosen.model}: {name} has {len(table):,} rows of width {table.shape[1]}.")
        print("These are means of static word vectors, not the model's own sentence embeddings.\n")
        compare(table, chosen.sentences, ids, offsets)
    except (ArithmeticError, OSError, ValueError) as error:  # the first, if a value does not fit
        sys.exit(f"{chosen.model}: {error}")


if __name__ == "__main__":
    main()
