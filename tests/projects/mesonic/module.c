#include <Python.h>

int twice(int value);

static PyObject *call_twice(PyObject *module, PyObject *value) {
  (void)module;
  return PyLong_FromLong(twice((int)PyLong_AsLong(value)));
}

static PyMethodDef methods[] = {{"twice", call_twice, METH_O, NULL}, {NULL, NULL, 0, NULL}};
static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT, .m_name = "mesonic", .m_methods = methods};

PyMODINIT_FUNC PyInit_mesonic(void) { return PyModule_Create(&definition); }
