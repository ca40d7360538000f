/* Picks a route for each call on each device: Lt, else GemmEx, else our own kernel. */
#include <stdlib.h>
#include <string.h>

#include "backends.h"
#include "config.h"
#include "gpu/devices.h"
#include "gpu/routes.h"
#include "gpu/staging.h"

static const char *const route_names[] = {"auto", "lt", "gemmex", "kernel", "cpu"};

bool lg_route_is_disabled(ltgemm_route route) {
  const char *list = getenv("LTGEMM_DISABLE");
  return list && strstr(list, route_names[route]);
}

static ltgemm_status check_enabled(ltgemm_route route, ltgemm_report *report) {
  if (!lg_route_is_disabled(route)) return LTGEMM_OK;
  return lg_say(report, LTGEMM_UNAVAILABLE, "turned off by LTGEMM_DISABLE");
}

static ltgemm_status open_lt(lg_device *device, ltgemm_report *report) {
#if LTGEMM_HAVE_LT
  lg_attempt *attempt = &device->lt_attempt;
  if (lg_attempt_due(attempt)) {
    attempt->status = lg_lt_open(device->index, &device->lt, &attempt->report);
  }
  return lg_attempt_result(attempt, report);
#else
  (void)device;
  return lg_say(report, LTGEMM_UNAVAILABLE, "this build has Lt off");
#endif
}

static ltgemm_status open_blas(lg_device *device, ltgemm_report *report) {
  lg_attempt *attempt = &device->blas_attempt;
  if (lg_attempt_due(attempt)) {
    attempt->status = lg_blas_open(device->index, &device->blas, &attempt->report);
  }
  return lg_attempt_result(attempt, report);
}

static ltgemm_status open_route(lg_device *device, ltgemm_route route, ltgemm_report *report) {
  if (route == LTGEMM_ROUTE_KERNEL) return LTGEMM_OK;
  LG_TRY(check_enabled(route, report));
  return route == LTGEMM_ROUTE_LT ? open_lt(device, report) : open_blas(device, report);
}

static ltgemm_status call_library(lg_device *device, ltgemm_route route, const lg_library_gemm *gemm,
                                  ltgemm_report *report) {
#if LTGEMM_HAVE_LT
  if (route == LTGEMM_ROUTE_LT) return lg_lt_gemm(device->lt, gemm, report);
#else
  (void)route;
#endif
  return lg_blas_gemm(device->blas, gemm, report);
}

static ltgemm_status run_route(lg_device *device, ltgemm_route route, lg_scratch *scratch,
                               const lg_problem *p, ltgemm_report *report) {
  LG_TRY(open_route(device, route, report));
  if (!p->out.rows || !p->out.cols) return LTGEMM_OK;
  if (route == LTGEMM_ROUTE_KERNEL) {
    lg_kernel kernel = p->a.dtype == LTGEMM_I8 ? lg_gemm_int_id : lg_gemm_float_id;
    return lg_driver_launch(device->context, scratch->stream, kernel, lg_blocks_for(&p->out), p, report);
  }
  lg_stage stage;
  LG_TRY(lg_stage_prepare(&stage, scratch, p, route == LTGEMM_ROUTE_LT, report));
  LG_TRY(call_library(device, route, &stage.gemm, report));
  return lg_stage_finish(&stage, report);
}

/* One call on one route. */
typedef struct {
  lg_device *device;
  ltgemm_route route;
  void *stream;
  const lg_problem *problem;
  /* A damaged guard band fails the whole call, so it goes into the caller's own report. */
  ltgemm_report *callers_report;
  ltgemm_status bands;
} route_trial;

static ltgemm_status run_trial(void *argument, ltgemm_report *report) {
  route_trial *trial = argument;
  lg_scratch scratch = lg_scratch_open(trial->device->context, trial->stream);
  ltgemm_status status = run_route(trial->device, trial->route, &scratch, trial->problem, report);
  if (status == LTGEMM_OK) trial->bands = lg_scratch_check(&scratch, trial->callers_report);
  lg_scratch_close(&scratch);
  return status;
}

static ltgemm_status open_trial(void *argument, ltgemm_report *report) {
  route_trial *trial = argument;
  return open_route(trial->device, trial->route, report);
}

ltgemm_status lg_gpu_gemm(const ltgemm_call *call, const lg_problem *problem, ltgemm_report *report) {
  bool forced = call->route != LTGEMM_ROUTE_AUTO;
  ltgemm_route route = forced ? call->route : LTGEMM_ROUTE_LT;
  ltgemm_route last = forced ? call->route : LTGEMM_ROUTE_KERNEL;
  lg_device *device = NULL;
  LG_TRY(lg_device_enter(call->device, &device, report));
  route_trial trial = {device, route, call->stream, problem, report, LTGEMM_OK};
  ltgemm_status status = LTGEMM_FAILED;
  for (; route <= last && status != LTGEMM_OK; route++) {
    ltgemm_report why;
    lg_report_clear(&why);
    trial.route = route;
    if (route == LTGEMM_ROUTE_KERNEL) {
      status = run_trial(&trial, &why); /* No route follows it. */
    } else {
      status = lg_driver_try(device->context, call->stream, run_trial, &trial, &why);
    }
    if (status != LTGEMM_OK) {
      lg_say(report, status, "%s: %s", route_names[route], why.message);
    } else if (report) {
      report->route = route;
    }
  }
  lg_device_leave(device);
  return status == LTGEMM_OK ? trial.bands : status;
}

ltgemm_status ltgemm_probe_route(int index, ltgemm_route route, ltgemm_report *report) {
  lg_report_clear(report);
  if (route < LTGEMM_ROUTE_LT || route > LTGEMM_ROUTE_KERNEL) {
    return lg_say(report, LTGEMM_INVALID, "that is not a route of the GPU");
  }
  lg_device *device = NULL;
  LG_TRY(lg_device_enter(index, &device, report));
  route_trial trial = {.device = device, .route = route};
  ltgemm_status status = lg_driver_try(device->context, NULL, open_trial, &trial, report);
  lg_device_leave(device);
  return status;
}

ltgemm_status ltgemm_find_lt(ltgemm_report *report) {
  lg_report_clear(report);
  LG_TRY(check_enabled(LTGEMM_ROUTE_LT, report));
#if LTGEMM_HAVE_LT
  return lg_lt_find(report);
#else
  return open_lt(NULL, report);
#endif
}
