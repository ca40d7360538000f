"""The part of the compile cache that runs where the build does, as part of the compiler shim.

Like the shim, it uses only the standard library. Start with `launcher_main.compile_and_store` for
how a compile is keyed, and with `direct` for how one is found without preprocessing it.
"""
