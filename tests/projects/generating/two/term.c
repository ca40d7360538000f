int second_term(void) { return 4; }
