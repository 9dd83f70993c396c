/* The kernels' headers that the host compiles too. */
#ifndef SL_KERNELS_HOST_H
#define SL_KERNELS_HOST_H

#include <stdbool.h>

#include "kernels/portable.h"

#include "kernels/job.h"

#include "kernels/agreement.h"

#endif
