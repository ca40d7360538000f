// What the binding and the kernels share.
#pragma once

#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <cuda_runtime.h>

struct Parameters {
    const void *queries;
    const void *keys;
    const void *values;
    void *output;
    int batch;
    int rows;
    float scale;
    bool is_causal;
    float dropout;
    at::PhiloxCudaState random_state;
};

// Each type and head size has a source file of its own, so that they compile side by side.
template <typename Element, int HeadSize>
void run_forward(const Parameters &parameters, cudaStream_t stream);
