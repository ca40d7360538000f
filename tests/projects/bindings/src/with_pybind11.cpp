#include <pybind11/pybind11.h>

PYBIND11_MODULE(with_pybind11, module) { module.attr("configured_for") = MACHINE; }
