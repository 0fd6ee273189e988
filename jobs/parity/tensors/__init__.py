"""Read tensors from safetensors and torch files, and measure how far two of them differ."""
