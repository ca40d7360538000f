#include "factor.h"
#include "offset.h"
#include "vendored/sign.h"

int twice(int value) { return SIGN * (FACTOR * value + OFFSET + BIAS); }
