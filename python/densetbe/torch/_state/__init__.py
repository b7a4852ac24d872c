"""Getting tables in and out: state dicts, files and nn.EmbeddingBag modules."""
