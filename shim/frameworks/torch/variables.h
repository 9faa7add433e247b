/* PyTorch's variables in fit mode. These are the traits of the same names. */
#pragma once

void torch_prepare_fit(void);
void torch_review_fit(void);
