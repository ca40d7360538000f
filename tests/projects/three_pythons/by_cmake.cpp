#include <c10/util/ArrayRef.h>

// The check within at() holds its header's path.
int cmake_element(c10::ArrayRef<int> numbers, size_t index) { return numbers.at(index); }
