#include <cuda_runtime.h>

#include "factor.h"

__global__ void twice_kernel(int *value) { *value *= FACTOR; }

// Returns twice the value, or -1 if the GPU cannot be used.
extern "C" int twice(int value) {
  int *on_device;
  if (cudaMallocManaged(&on_device, sizeof value) != cudaSuccess) return -1;
  *on_device = value;
  twice_kernel<<<1, 1>>>(on_device);
  bool has_run = cudaGetLastError() == cudaSuccess && cudaDeviceSynchronize() == cudaSuccess;
  int result = has_run ? *on_device : -1;
  cudaFree(on_device);
  return result;
}
