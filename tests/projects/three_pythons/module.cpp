#include <Python.h>

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "shared"};

PyMODINIT_FUNC PyInit_shared() { return PyModule_Create(&definition); }
