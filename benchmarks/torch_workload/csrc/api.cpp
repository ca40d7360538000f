// The binding, which is the only file that includes Python's headers.
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/extension.h>

#include <cmath>
#include <mutex>

#include "parameters.h"

template <typename Element>
static void run_for_head_size(int64_t head_size, const Parameters &parameters) {
    const cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
    switch (head_size) {
    case 32:
        return run_forward<Element, 32>(parameters, stream);
    case 48:
        return run_forward<Element, 48>(parameters, stream);
    case 64:
        return run_forward<Element, 64>(parameters, stream);
    }
    TORCH_CHECK(false, "the head size must be 32, 48 or 64");
}

static at::Tensor forward(const at::Tensor &queries, const at::Tensor &keys,
                          const at::Tensor &values, bool is_causal, double dropout) {
    for (const at::Tensor &tensor : {queries, keys, values}) {
        TORCH_CHECK(tensor.is_cuda() && tensor.is_contiguous() && tensor.dim() == 3);
        TORCH_CHECK(tensor.sizes() == queries.sizes() && tensor.dtype() == queries.dtype());
    }
    const c10::cuda::CUDAGuard guard(queries.device());
    at::Tensor output = at::empty_like(queries);

    Parameters parameters{};
    parameters.queries = queries.data_ptr();
    parameters.keys = keys.data_ptr();
    parameters.values = values.data_ptr();
    parameters.output = output.data_ptr();
    parameters.batch = queries.size(0);
    parameters.rows = queries.size(1);
    parameters.scale = 1 / std::sqrt(queries.size(2));
    parameters.is_causal = is_causal;
    parameters.dropout = dropout;
    if (dropout > 0) {
        auto *generator = at::get_generator_or_default<at::CUDAGeneratorImpl>(
            std::nullopt, at::cuda::detail::getDefaultCUDAGenerator());
        const std::lock_guard<std::mutex> lock(generator->mutex_);
        parameters.random_state = generator->philox_cuda_state(parameters.rows + 8);
    }

    if (queries.scalar_type() == at::kHalf) {
        run_for_head_size<c10::Half>(queries.size(2), parameters);
    } else {
        TORCH_CHECK(queries.scalar_type() == at::kBFloat16, "the type must be float16 or bfloat16");
        run_for_head_size<c10::BFloat16>(queries.size(2), parameters);
    }
    return output;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
    module.def("forward", &forward, py::arg("queries"), py::arg("keys"), py::arg("values"),
               py::arg("is_causal") = false, py::arg("dropout") = 0.0);
}
