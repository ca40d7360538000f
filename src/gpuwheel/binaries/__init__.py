"""Read archives, libraries and device code.

The readers give facts and never verdicts, which are for `gpuwheel.checks`. They never run or load
what they read, and they bound their time and memory (see `limits`), so any file may be given.

Start at `artifact.read_artifact`, which returns the dataclasses of `facts`. It goes down in layers:

    archives/                       the files in a wheel, an RPM or a deb
    library                         which of those are binaries, and in what format
    elf, pe                         a host library: what it links and exports, and its sections
    device_code                     the device code in those sections
    fatbin, cubin                   NVIDIA's formats
    offload_bundle, amd_code_object clang's container, and AMD's format
    kernels/                        on request, what each kernel in that device code does
"""
