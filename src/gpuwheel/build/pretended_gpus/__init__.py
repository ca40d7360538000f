"""Answer a setup.py that asks PyTorch for a GPU with the cell's GPUs, and not the machine's.

Many PyTorch extensions compile their CUDA sources only if torch.cuda.is_available(), and take their
targets from the GPUs that they find. A release must not depend on the machine that builds it.
"""
