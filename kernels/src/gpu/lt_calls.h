/* A multiplication by cuBLASLt or hipBLASLt, whose interfaces differ in little but their prefixes.
 * The back end defines LT(name), LT_CONSTANT(name), LT_FILE, LT_STREAM and LT_OWN_PREFERENCES.
 * It is both C and C++, as hipBLASLt's header is C++ only. */
#pragma once

#include "config.h"
#include "gpu/blas_terms.h"

#define FUNCTIONS(X)                                                                     \
  X(LT(Create)) X(LT(Matmul)) X(LT(MatmulAlgoGetHeuristic))                  \
  X(LT(MatmulDescCreate)) X(LT(MatmulDescSetAttribute))                          \
  X(LT(MatmulDescDestroy)) X(LT(MatrixLayoutCreate))                             \
  X(LT(MatrixLayoutDestroy)) X(LT(MatmulPreferenceCreate))                       \
  X(LT(MatmulPreferenceSetAttribute)) X(LT(MatmulPreferenceDestroy))

#if LTGEMM_LINK_LT
#define LINKED(function) function,
static const struct { FUNCTIONS(LG_FIELD) } api = {FUNCTIONS(LINKED)};
#else
static struct { FUNCTIONS(LG_FIELD) } api;
static const lg_symbol symbols[] = {FUNCTIONS(LG_SYMBOL){NULL, NULL}};
static lg_library library = LG_LIBRARY(LT_FILE, symbols);
#endif

enum { MAX_ALGORITHMS = 4 };

typedef struct {
  LT(MatmulDesc_t) operation;
  LT(MatrixLayout_t) b, a, out;
  LT(MatmulPreference_t) preference;
} descriptors;

/* `path` is the library's file, or NULL for whichever the system finds. */
static ltgemm_status load_lt(const char *path, ltgemm_report *report) {
#if LTGEMM_LINK_LT
  (void)path, (void)report;
  return LTGEMM_OK;
#else
  return lg_library_load(&library, path, report);
#endif
}

static ltgemm_status create_lt(lg_lt **lt, ltgemm_report *report) {
  LT(Handle_t) handle;
  LG_TRY(CALL(LT(Create), &handle));
  *lt = (lg_lt *)handle;
  return LTGEMM_OK;
}

static ltgemm_status describe_operation(descriptors *d, const lg_library_gemm *g, ltgemm_report *report) {
#define SET(attribute, value) \
  LG_TRY(CALL(LT(MatmulDescSetAttribute), d->operation, attribute, &(value), sizeof(value)))
  lg_blas_terms terms = lg_blas_terms_of(g);
  LG_TRY(CALL(LT(MatmulDescCreate), &d->operation, terms.compute, terms.scalar_type));
  SET(LT_CONSTANT(MATMUL_DESC_TRANSA), terms.on_b);
  SET(LT_CONSTANT(MATMUL_DESC_TRANSB), terms.on_a);
  if (g->bias) {
    LT(Epilogue_t) epilogue = LT_CONSTANT(EPILOGUE_BIAS);
    SET(LT_CONSTANT(MATMUL_DESC_EPILOGUE), epilogue);
    SET(LT_CONSTANT(MATMUL_DESC_BIAS_POINTER), g->bias);
  }
  return LTGEMM_OK;
}

static ltgemm_status describe_operand(LT(MatrixLayout_t) *layout, const lg_library_gemm *g,
                                      const lg_operand *operand, int64_t other, ltgemm_report *report) {
  return CALL(LT(MatrixLayoutCreate), layout, lg_blas_type(g->in_type),
              (uint64_t)(operand->k_contiguous ? g->k : other),
              (uint64_t)(operand->k_contiguous ? other : g->k), operand->leading);
}

static ltgemm_status describe_preference(descriptors *d, ltgemm_report *report) {
#define PREFER(attribute, value) \
  LG_TRY(CALL(LT(MatmulPreferenceSetAttribute), d->preference, attribute, &(value), sizeof(value)))
  const uint64_t workspace = LG_WORKSPACE_BYTES;
  LG_TRY(CALL(LT(MatmulPreferenceCreate), &d->preference));
  PREFER(LT_CONSTANT(MATMUL_PREF_MAX_WORKSPACE_BYTES), workspace);
  LT_OWN_PREFERENCES;
  return LTGEMM_OK;
}

static ltgemm_status multiply(LT(Handle_t) handle, descriptors *d, const lg_library_gemm *g,
                              ltgemm_report *report) {
  LG_TRY(describe_operation(d, g, report));
  LG_TRY(describe_operand(&d->b, g, &g->b, g->n, report));
  LG_TRY(describe_operand(&d->a, g, &g->a, g->m, report));
  LG_TRY(CALL(LT(MatrixLayoutCreate), &d->out, lg_blas_type(g->out_type), (uint64_t)g->n,
              (uint64_t)g->m, g->out_leading));
  LG_TRY(describe_preference(d, report));

  LT(MatmulHeuristicResult_t) offers[MAX_ALGORITHMS];
  int count = 0;
  LG_TRY(CALL(LT(MatmulAlgoGetHeuristic), handle, d->operation, d->b, d->a, d->out, d->out,
              d->preference, MAX_ALGORITHMS, offers, &count));
  if (!count) return lg_say(report, LTGEMM_UNAVAILABLE, "the library has no algorithm for this");
  /* An algorithm that is offered can still fail to launch. */
  lg_blas_terms terms = lg_blas_terms_of(g);
  ltgemm_status status = LTGEMM_FAILED;
  for (int i = 0; i < count && status != LTGEMM_OK; i++) {
    status = CALL(LT(Matmul), handle, d->operation, terms.one, g->b.data, d->b, g->a.data, d->a,
                  terms.zero, g->out, d->out, g->out, d->out, &offers[i].algo, g->workspace,
                  LG_WORKSPACE_BYTES, (LT_STREAM)g->stream);
  }
  return status;
}

ltgemm_status lg_lt_gemm(lg_lt *lt, const lg_library_gemm *gemm, ltgemm_report *report) {
  descriptors d = {NULL, NULL, NULL, NULL, NULL};
  ltgemm_status status = multiply((LT(Handle_t))lt, &d, gemm, report);
  if (d.preference) api.LT(MatmulPreferenceDestroy)(d.preference);
  if (d.out) api.LT(MatrixLayoutDestroy)(d.out);
  if (d.a) api.LT(MatrixLayoutDestroy)(d.a);
  if (d.b) api.LT(MatrixLayoutDestroy)(d.b);
  if (d.operation) api.LT(MatmulDescDestroy)(d.operation);
  return status;
}
