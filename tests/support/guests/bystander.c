/* A library that has nothing to do with the driver. */
int bystander_answer(void);
int bystander_answer(void) { return 1; }
