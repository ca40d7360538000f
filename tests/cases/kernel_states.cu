// Kernels whose names say what they do where WORKS is 0. Where it is 1, each stores 42.
// CUDA and HIP both compile this. A kernel named always_* is the same for every target.
#ifdef __HIP__
#include <hip/hip_runtime.h>
#define TRAP() __builtin_trap()
#define BREAK() __builtin_trap()
#else
#define TRAP() __trap()
#define BREAK() asm volatile("brkpt;")
#endif
#include <assert.h>
#include <stdio.h>

#if defined(__CUDA_ARCH_FEAT_SM90_ALL) || defined(__gfx942__)
#define WORKS 1
#define OR_ELSE(stub) out[threadIdx.x] = 42
#else
#define WORKS 0
#define OR_ELSE(stub) stub
#endif
#define KERNEL(name) extern "C" __global__ void name(int *out, int n)

__device__ __noinline__ void no_device_code(int line) {
  printf("line %d has no device code\n", line);
  TRAP();
}

__device__ __noinline__ void store(int *out) { out[threadIdx.x] = 42; }

// This stands for an instruction that only some targets have.
__device__ __forceinline__ int multiply(int sum) {
#if WORKS
  asm volatile("");
#else
  printf("multiply is not implemented\n");
  BREAK();
#endif
  return sum;
}

KERNEL(empty_body) { OR_ELSE(); }
KERNEL(empty_after_barrier) { if (threadIdx.x >= n) return; __syncthreads(); OR_ELSE(); }

KERNEL(traps_at_once) { OR_ELSE(TRAP()); }
KERNEL(traps_by_breakpoint) { OR_ELSE(BREAK()); }
KERNEL(traps_by_assert) { OR_ELSE(assert(!"this needs another GPU")); }
KERNEL(traps_after_printing) { OR_ELSE(printf("no code for %d\n", n); TRAP()); }
KERNEL(traps_after_one_thread_prints) { OR_ELSE(if (!threadIdx.x) printf("no\n"); TRAP()); }
KERNEL(traps_within_bounds) { if (threadIdx.x >= n) return; OR_ELSE(assert(false)); }
KERNEL(traps_in_a_call) { OR_ELSE(no_device_code(__LINE__); out[0] = n); }

KERNEL(traps_before_its_result) {
  __shared__ int tile[64];
  if (threadIdx.x >= n) return;
  for (int i = 0; i < n; i++) tile[(threadIdx.x + i) % 64] = out[i] * 0;
  __syncthreads();
  out[threadIdx.x] = multiply(tile[threadIdx.x] + 42);
}

#ifndef __HIP__
KERNEL(traps_in_its_main_loop) {
  int sum = 42;
#pragma unroll 1
  for (int i = 0; i < n; i++) sum = multiply(sum + out[64 + i]);
  out[threadIdx.x] = sum;
}
#endif

KERNEL(prints_only) { OR_ELSE(printf("this needs sm_90a\n")); }

KERNEL(real_fallback) { OR_ELSE(for (int i = 0; i < n; i++) out[i] = 42); }
KERNEL(real_with_assert) { assert(n > 0); out[threadIdx.x] = 42; }
KERNEL(real_with_trap) { if (n < 0) TRAP(); out[threadIdx.x] = 42; }
KERNEL(real_with_late_trap) { out[threadIdx.x] = 42; if (n < 0) BREAK(); }
KERNEL(real_with_failing_call) { if (n < 0) no_device_code(__LINE__); out[threadIdx.x] = 42; }
KERNEL(real_with_printing) { if (n < 0) printf("%d is negative\n", n); out[threadIdx.x] = 42; }
KERNEL(real_by_atomic) { atomicMax(out, 42); }
KERNEL(real_by_exchange) { atomicCAS(out, 0, 42); }
KERNEL(real_by_call) { store(out); }

KERNEL(real_with_check_in_loop) {
#pragma unroll 1
  for (int i = 0; i < n; i++) {
    if (out[i] < 0) BREAK();
    out[i] = 42;
  }
}

KERNEL(real_by_switch) {
  switch (n) {
    case 1: out[0] = 42; break;
    case 2: out[1] = out[2]; break;
    case 3: atomicAdd(out, 1); break;
    case 4: out[3] = out[5] * 7; break;
    case 5: out[7] = out[1] / n; break;
    default: assert(false);
  }
}

KERNEL(always_empty) {}
KERNEL(always_prints) { printf("element %d is %d\n", n, out[n]); }
KERNEL(always_checks) { assert(out[0] >= 0); }
KERNEL(always_waits) { for (long long start = clock64(); clock64() - start < n;) {} }
