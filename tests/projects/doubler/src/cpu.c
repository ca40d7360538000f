#include "doubler.h"

int twice(int value) {
  int sum = 0;
#pragma omp parallel for reduction(+ : sum)
  for (int i = 0; i < 2; i++) sum += value;
  return sum;
}
