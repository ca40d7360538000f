#include "forward.cuh"

template void run_forward<c10::BFloat16, 48>(const Parameters &, cudaStream_t);
