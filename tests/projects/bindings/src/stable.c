#include <Python.h>
#include <omp.h>

static PyObject *threads(PyObject *self, PyObject *nothing) {
  return PyLong_FromLong(omp_get_max_threads());
}

static PyMethodDef methods[] = {{"threads", threads, METH_NOARGS, NULL}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "stable", NULL, -1, methods};

PyMODINIT_FUNC PyInit_stable(void) { return PyModule_Create(&module); }
