#include "forward.cuh"

template void run_forward<c10::Half, 64>(const Parameters &, cudaStream_t);
