/* The two libraries behind matrix.h. */
#ifndef SL_BLAS_H
#define SL_BLAS_H

#include "src/device/matrix.h"

void sl_onednn_open(sl_multiplier *multiplier);
bool sl_onednn_multiply(const sl_multiplier *multiplier, const sl_product *product,
                        sl_error *error);

bool sl_clblast_multiply(sl_multiplier *multiplier, const sl_product *product, sl_error *error);
void sl_clblast_close(sl_multiplier *multiplier);

#endif
