#include <c10/util/ArrayRef.h>

__global__ void fill_by_setuptools(int *number, int value) { *number = value; }

void launch_by_setuptools(int *number, c10::ArrayRef<int> values) {
    fill_by_setuptools<<<1, 1>>>(number, values.at(0));
}
