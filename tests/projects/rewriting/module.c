#include <Python.h>

#include "config.h"

static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, NAME};

PyMODINIT_FUNC INIT(void) { return PyModule_Create(&module); }
