// hipBLASLt, after its hipblaslt.cpp, tensile_host.cpp and rocblaslt_auxiliary.cpp.
#include <dlfcn.h>
#include <hipblaslt/hipblaslt.h>

#include "common.h"

constexpr hipblasStatus_t kFine = HIPBLAS_STATUS_SUCCESS;

__attribute__((constructor)) static void loaded() {
  stand_in_register_device_code("STAND_IN_LT_TARGETS");
}

static std::string default_root() {
  Dl_info self;
  require(dladdr(reinterpret_cast<void *>(loaded), &self), "hipBLASLt cannot find itself");
  std::string own = directory_of(self.dli_fname);
  std::vector<std::string> places = {"/../Tensile/library"};
  if (release() >= 700) places = {"/hipblaslt/library", "/../Tensile/library", "/library"};
  for (const std::string &place : places) {
    if (readable(own + place)) return own + place;
  }
  return own + "/hipblaslt/library";
}

// After ROCm 7.2 an index may be compressed.
static bool has_index(const std::string &directory, const std::string &name) {
  std::string path = directory + "/TensileLibrary" + name + ".dat";
  return readable(path) || (release() > 702 && readable(path + ".zlib"));
}

static std::string kernel_directory(const std::string &processor) {
  if (const char *given = std::getenv("HIPBLASLT_TENSILE_LIBPATH")) return given;
  std::string root = default_root(), own = root + "/" + processor;
  bool enters = release() > 702 ? has_index(own, "_lazy_" + processor) : readable(own);
  return enters ? own : root;
}

// Whether a build loads lazily is fixed when it is compiled, and its files follow from that.
static bool finds_index(const std::string &processor) {
  std::string directory = kernel_directory(processor);
  if (release() >= 602 && has_index(directory, "_lazy_" + processor)) return true;
  return has_index(directory, release() >= 604 ? "_" + processor : "");
}

struct Operation {
  hipblasComputeType_t compute;
  hipblasOperation_t on_a = HIPBLAS_OP_N, on_b = HIPBLAS_OP_N;
  hipblasLtEpilogue_t epilogue = HIPBLASLT_EPILOGUE_DEFAULT;
  void *bias = nullptr;
};

hipblasStatus_t hipblasLtCreate(hipblasLtHandle_t *handle) {
  void *synchronizer;
  if (hipMalloc(&synchronizer, 16 * 409600 * sizeof(int)) != hipSuccess) {
    std::fprintf(stderr, "stand-in: hipBLASLt exits over a HIP error\n");
    std::exit(EXIT_FAILURE);
  }
  require(hipFree(synchronizer) == hipSuccess, "the synchronizer cannot be freed");
  return *handle = new Handle{'l'}, kFine;
}

hipblasStatus_t hipblasLtMatmulDescCreate(hipblasLtMatmulDesc_t *made, hipblasComputeType_t compute,
                                          hipDataType) {
  return *made = reinterpret_cast<hipblasLtMatmulDesc_t>(new Operation{compute}), kFine;
}

hipblasStatus_t hipblasLtMatmulDescSetAttribute(hipblasLtMatmulDesc_t operation,
                                                hipblasLtMatmulDescAttributes_t name,
                                                const void *value, size_t bytes) {
  auto *own = reinterpret_cast<Operation *>(operation);
  auto set = [&](auto &field) {
    require(bytes == sizeof field, "an attribute's size"), std::memcpy(&field, value, bytes);
  };
  if (name == HIPBLASLT_MATMUL_DESC_TRANSA)
    set(own->on_a);
  else if (name == HIPBLASLT_MATMUL_DESC_TRANSB)
    set(own->on_b);
  else if (name == HIPBLASLT_MATMUL_DESC_EPILOGUE)
    set(own->epilogue);
  else
    require(name == HIPBLASLT_MATMUL_DESC_BIAS_POINTER, "an unknown attribute"), set(own->bias);
  return kFine;
}

hipblasStatus_t hipblasLtMatrixLayoutCreate(hipblasLtMatrixLayout_t *made, hipDataType type,
                                            uint64_t rows, uint64_t cols, int64_t leading) {
  auto *layout = new ltgemm_matrix(column_major(nullptr, dtype_of(type), rows, cols, leading));
  return *made = reinterpret_cast<hipblasLtMatrixLayout_t>(layout), kFine;
}

hipblasStatus_t hipblasLtMatmulDescDestroy(hipblasLtMatmulDesc_t it) {
  return delete reinterpret_cast<Operation *>(it), kFine;
}
hipblasStatus_t hipblasLtMatrixLayoutDestroy(hipblasLtMatrixLayout_t it) {
  return delete reinterpret_cast<ltgemm_matrix *>(it), kFine;
}
hipblasStatus_t hipblasLtMatmulPreferenceCreate(hipblasLtMatmulPreference_t *made) {
  return *made = nullptr, kFine;
}
hipblasStatus_t hipblasLtMatmulPreferenceDestroy(hipblasLtMatmulPreference_t) { return kFine; }
hipblasStatus_t hipblasLtMatmulPreferenceSetAttribute(hipblasLtMatmulPreference_t,
                                                      hipblasLtMatmulPreferenceAttributes_t,
                                                      const void *, size_t) {
  return kFine;
}

hipblasStatus_t hipblasLtMatmulAlgoGetHeuristic(hipblasLtHandle_t handle, hipblasLtMatmulDesc_t,
                                                hipblasLtMatrixLayout_t, hipblasLtMatrixLayout_t,
                                                hipblasLtMatrixLayout_t, hipblasLtMatrixLayout_t,
                                                hipblasLtMatmulPreference_t, int,
                                                hipblasLtMatmulHeuristicResult_t[], int *count) {
  check_handle(handle, 'l');
  if (!finds_index(current_processor())) {
    std::fprintf(stderr, "stand-in: hipBLASLt cannot read its TensileLibrary\n");
    return HIPBLAS_STATUS_INVALID_VALUE;
  }
  *count = 2;
  return kFine;
}

static ltgemm_matrix placed(hipblasLtMatrixLayout_t layout, const void *data,
                            hipblasOperation_t op) {
  ltgemm_matrix stored = *reinterpret_cast<ltgemm_matrix *>(layout);
  stored.data = const_cast<void *>(data);
  return op == HIPBLAS_OP_N ? stored : lg_transposed(&stored);
}

hipblasStatus_t hipblasLtMatmul(hipblasLtHandle_t handle, hipblasLtMatmulDesc_t operation,
                                const void *alpha, const void *a, hipblasLtMatrixLayout_t a_layout,
                                const void *b, hipblasLtMatrixLayout_t b_layout, const void *beta,
                                const void *, hipblasLtMatrixLayout_t, void *d,
                                hipblasLtMatrixLayout_t d_layout, const hipblasLtMatmulAlgo_t *,
                                void *, size_t, hipStream_t) {
  check_handle(handle, 'l');
  const Operation &own = *reinterpret_cast<Operation *>(operation);
  ltgemm_matrix left = placed(a_layout, a, own.on_a), right = placed(b_layout, b, own.on_b);
  ltgemm_matrix out = placed(d_layout, d, HIPBLAS_OP_N);
  // The real library offers algorithms for this shape that then fail at launch.
  bool is_faulty_shape = out.rows * out.cols == 2048 * 4 && left.cols == 6144;
  std::string processor = current_processor();
  if (is_faulty_shape || !has_code_object(kernel_directory(processor), processor)) {
    fail_to_launch();
    return HIPBLAS_STATUS_INTERNAL_ERROR;
  }
  check_scalars(left.dtype, own.compute == HIPBLAS_COMPUTE_32I, alpha, beta);
  // Lt's bias is by row and ours by column, so the product is taken transposed.
  lg_problem p{lg_transposed(&right), lg_transposed(&left), lg_transposed(&out), {}, {}, 1};
  if (own.epilogue == HIPBLASLT_EPILOGUE_BIAS) p.bias = {own.bias, out.dtype, 1, out.rows, 0, 1};
  return multiply(p), kFine;
}
