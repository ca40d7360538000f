int first_term(void);
int second_term(void);
int factor(void);
