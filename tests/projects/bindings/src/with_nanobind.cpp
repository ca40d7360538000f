#include <nanobind/nanobind.h>

NB_MODULE(with_nanobind, module) {
  module.def("twice", [](int number) { return 2 * number; });
}
