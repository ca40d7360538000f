"""Judge each kernel for each GPU.

A library can load on a GPU and still hold kernels that do nothing there, because their code was
compiled out for that target. The readers say what each kernel's code does. This package decides
which of that is a fault.

    families   which kernels stand in for each other, going by their names
    loaded     the code that one GPU gets of each kernel
    losses     the families of which a GPU gets no working member
    findings   those losses in words
"""
