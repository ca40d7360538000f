int factor(void) { return 7; }
