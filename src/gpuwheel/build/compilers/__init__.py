"""What the compiler shim and the compile cache both need in order to read and run a compile."""
