"""One module or package per framework. Adapters only emit spans and counts."""

# The module whose import triggers it, and the function that is given the patches and that module.
ADAPTERS = [
    ("torch", "torch.model:attach"),
    ("torch", "torch.loader:attach"),
    ("torch._dynamo", "torch.compiler:attach"),
    ("safetensors.torch", "torch.model:attach_safetensors"),
]
