/* The environment variables that gpushim sets for PyTorch in fit mode. framework.h describes these
 * functions, as `prepare_fit` and `review_fit`. */
#pragma once

void torch_prepare_fit(void);
void torch_review_fit(void);
