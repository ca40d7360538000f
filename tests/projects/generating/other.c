#include "parts.h"

int other(void) { return first_term(); }
