#include "forward.cuh"

template void run_forward<c10::Half, 32>(const Parameters &, cudaStream_t);
