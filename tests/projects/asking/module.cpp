#include <Python.h>

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "asking", nullptr, 0, nullptr, nullptr, nullptr, nullptr, nullptr};

PyMODINIT_FUNC PyInit_asking() { return PyModule_Create(&definition); }
