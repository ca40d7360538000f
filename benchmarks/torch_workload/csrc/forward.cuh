// Attention with an online softmax. A thread owns one query, and a block shares tiles of keys.
#pragma once

#include <c10/cuda/CUDAException.h>
#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>
#include <curand_kernel.h>

#include <ATen/cuda/PhiloxUtils.cuh>

#include "parameters.h"

constexpr int QUERIES_PER_BLOCK = 64;
constexpr int KEYS_PER_TILE = 8;

template <typename Element, int HeadSize, bool IsCausal, bool HasDropout>
__global__ void __launch_bounds__(QUERIES_PER_BLOCK) forward_kernel(Parameters parameters) {
    __shared__ float key_tile[KEYS_PER_TILE][HeadSize];
    __shared__ float value_tile[KEYS_PER_TILE][HeadSize];

    const int rows = parameters.rows;
    const int row = blockIdx.x * QUERIES_PER_BLOCK + threadIdx.x;
    const size_t start = size_t(blockIdx.y) * rows * HeadSize;
    const Element *queries = static_cast<const Element *>(parameters.queries) + start;
    const Element *keys = static_cast<const Element *>(parameters.keys) + start;
    const Element *values = static_cast<const Element *>(parameters.values) + start;

    curandStatePhilox4_32_10_t random;
    if constexpr (HasDropout) {
        const auto [seed, offset] = at::cuda::philox::unpack(parameters.random_state);
        curand_init(seed, size_t(blockIdx.y) * rows + row, offset, &random);
    }

    float query[HeadSize];
    float sum[HeadSize];
#pragma unroll
    for (int column = 0; column < HeadSize; ++column) {
        query[column] = row < rows ? float(queries[row * HeadSize + column]) * parameters.scale : 0;
        sum[column] = 0;
    }

    float highest = -INFINITY;
    float total = 0;
    for (int first = 0; first < rows; first += KEYS_PER_TILE) {
        __syncthreads();
        for (int index = threadIdx.x; index < KEYS_PER_TILE * HeadSize; index += blockDim.x) {
            const int key = index / HeadSize;
            const int column = index % HeadSize;
            const bool exists = first + key < rows;
            key_tile[key][column] = exists ? float(keys[first * HeadSize + index]) : 0;
            value_tile[key][column] = exists ? float(values[first * HeadSize + index]) : 0;
        }
        __syncthreads();

        float scores[KEYS_PER_TILE];
        const float earlier_highest = highest;
#pragma unroll
        for (int key = 0; key < KEYS_PER_TILE; ++key) {
            float score = 0;
#pragma unroll
            for (int column = 0; column < HeadSize; ++column) {
                score += query[column] * key_tile[key][column];
            }
            const bool is_masked = first + key >= rows || (IsCausal && first + key > row);
            scores[key] = is_masked ? -INFINITY : score;
            highest = fmaxf(highest, scores[key]);
        }

        const float correction = expf(earlier_highest - highest);
        total *= correction;
#pragma unroll
        for (int column = 0; column < HeadSize; ++column) {
            sum[column] *= correction;
        }
#pragma unroll
        for (int key = 0; key < KEYS_PER_TILE; ++key) {
            float weight = expf(scores[key] - highest);
            total += weight;
            if constexpr (HasDropout) {
                const bool is_kept = curand_uniform(&random) > parameters.dropout;
                weight = is_kept ? weight / (1 - parameters.dropout) : 0;
            }
#pragma unroll
            for (int column = 0; column < HeadSize; ++column) {
                sum[column] += weight * value_tile[key][column];
            }
        }
    }

    if (row < rows) {
        Element *output = static_cast<Element *>(parameters.output) + start;
#pragma unroll
        for (int column = 0; column < HeadSize; ++column) {
            output[row * HeadSize + column] = Element(sum[column] / total);
        }
    }
}

template <typename Element, int HeadSize, bool IsCausal>
void launch(const Parameters &parameters, cudaStream_t stream) {
    const dim3 grid((parameters.rows + QUERIES_PER_BLOCK - 1) / QUERIES_PER_BLOCK, parameters.batch);
    const auto kernel = parameters.dropout > 0 ? forward_kernel<Element, HeadSize, IsCausal, true>
                                               : forward_kernel<Element, HeadSize, IsCausal, false>;
    kernel<<<grid, QUERIES_PER_BLOCK, 0, stream>>>(parameters);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
}

template <typename Element, int HeadSize>
void run_forward(const Parameters &parameters, cudaStream_t stream) {
    if (parameters.is_causal) {
        launch<Element, HeadSize, true>(parameters, stream);
    } else {
        launch<Element, HeadSize, false>(parameters, stream);
    }
}
