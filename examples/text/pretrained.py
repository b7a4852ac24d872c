"""The tokenizer and the word table of a model on the Hugging Face Hub, or in a folder."""

from pathlib import Path

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HFValidationError
from safetensors import SafetensorError, safe_open
from tokenizers import CompiledTokenizer, Tokenizer
from torch import Tensor

# How the word table's name ends in BERT, GPT-2, Llama and T5, and in the models that follow them.
TABLE_NAMES = ("word_embeddings.weight", "wte.weight", "embed_tokens.weight", "shared.weight")


def find_file(model: str, name: str) -> Path:
    folder = Path(model).expanduser()
    if folder.is_dir():
        if not (folder / name).is_file():
            raise ValueError(f"the folder has no {name}")
        return folder / name
    if folder.exists():
        raise ValueError("this is a file; name the folder that holds the model")
    try:
        return Path(hf_hub_download(model, name))
    except HFValidationError:
        raise ValueError("there is no such folder, and this is not a model's name") from None
    except OSError as error:
        raise ConnectionError(
            f"there is no such folder, and the Hub did not give a {name} for this name. Check "
            f"the name and the connection. The Hub's client says: {error}"
        ) from None


def load_tokenizer(model: str) -> CompiledTokenizer:
    path = find_file(model, "tokenizer.json")
    try:
        tokenizer = Tokenizer.from_file(path)
        tokenizer.padding = tokenizer.truncation = None  # a bag can have any length
        return tokenizer.compile()
    except ValueError as error:
        raise ValueError(f"{path.name} holds no usable tokenizer: {error}") from None


def choose_table(shapes: dict[str, list[int]], tokens: int, wanted: str | None) -> str:
    fitting = [name for name, shape in shapes.items() if len(shape) == 2 and shape[0] >= tokens]
    chosen = [
        name for name in fitting if (name == wanted if wanted else name.endswith(TABLE_NAMES))
    ]
    if len(chosen) == 1:
        return chosen[0]
    if not fitting:
        raise ValueError(f"there is no word table: no matrix has a row for each of {tokens} tokens")
    problem = f"{wanted} is no word table" if wanted else "cannot tell which is the word table"
    raise ValueError(f"{problem}; give --table one of {', '.join(chosen or fitting)}")


def load_word_table(model: str, tokens: int, wanted: str | None) -> tuple[str, Tensor]:
    """Its name, and its values in FP32. The model's other tensors are not read."""
    path = find_file(model, "model.safetensors")
    try:
        with safe_open(path, "pt") as file:
            names = file.keys()
            shapes = {name: file.get_slice(name).get_shape() for name in names}
            name = choose_table(shapes, tokens, wanted)
            table = file.get_tensor(name)
    except SafetensorError as error:
        raise ValueError(f"{path.name} cannot be read: {error}") from None
    if not table.is_floating_point():
        raise ValueError(f"{name} holds {table.dtype}, and a word table must hold floats")
    return name, table.float()
