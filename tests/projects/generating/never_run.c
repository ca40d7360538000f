#include "parts.h"

int main(void) { return first_term(); }
