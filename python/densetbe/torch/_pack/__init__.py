"""pack(): the embeddings of a plain PyTorch model, on the packed tables of a DenseTBE."""
