"""What the module needs under DDP and inside TorchRec."""
