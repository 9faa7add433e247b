/* The environment variables that gpushim sets for PyTorch in fit mode. framework.h describes these
 * functions, as the traits of the same names. */
#pragma once

void torch_prepare_fit(void);
void torch_review_fit(void);
