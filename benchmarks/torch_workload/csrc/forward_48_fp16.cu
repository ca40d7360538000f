#include "forward.cuh"

template void run_forward<c10::Half, 48>(const Parameters &, cudaStream_t);
