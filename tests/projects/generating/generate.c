#include <stdio.h>

#include "parts.h"

int main(void) {
  printf("#define ANSWER %d\n", (first_term() + second_term()) * factor());
  return 0;
}
