#include <c10/util/ArrayRef.h>

__global__ void fill_by_cmake(int *number, int value) { *number = value; }

void launch_by_cmake(int *number, c10::ArrayRef<int> values) {
    fill_by_cmake<<<1, 1>>>(number, values.at(0));
}
