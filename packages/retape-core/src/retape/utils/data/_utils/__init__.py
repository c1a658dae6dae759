"""The workings of the loader. Programs import `collate` from here, as PyTorch has it."""
