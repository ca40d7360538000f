#include <stdio.h>
#include <stdlib.h>

#include "doubler.h"

int main(int count, char **words) {
  if (count != 2) return 2;
  printf("%d\n", twice(atoi(words[1])));
  return 0;
}
