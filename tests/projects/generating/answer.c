#include "answer.h"

_Static_assert(ANSWER == 42, "the generator is not the real one");

int answer(void) { return ANSWER; }
