libshardloss_la_SOURCES += src/loss/gpu_walker.c

kernel_sources += \
    kernels/gpu/gpu_emit.cl \
    kernels/gpu/gpu_scan.cl \
    kernels/gpu/gpu_select.cl \
    kernels/gpu/gpu_walk.cl \
    kernels/gpu/packs.cl \
    kernels/gpu/seats.cl \
    kernels/gpu/teams.cl
