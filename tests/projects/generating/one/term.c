int first_term(void) { return 2; }
