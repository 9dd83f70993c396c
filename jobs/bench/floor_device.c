/* Plain passes over a device's own memory, on the context's queue. */
#include "bench/floor.h"

#include <stdio.h>

static const char source[] = {
#include "jobs/bench/floor.cl.inc"
    0};

enum knob { DEPTH, GROUP, DRIVER };
enum { VECTOR_BYTES = 16, LOADS = 4 /* as in floor.cl */ };

static const cl_ulong depths[] = {1, 4, 16, 256};
/* 1 gives each work-item a range of its own, which suits a CPU. */
static const size_t group_sizes[] = {256, 128, 64, 1};

static cl_mem buffer(const struct tensor *tensor) {
    return tensor ? tensor->device : NULL;
}

static cl_int enqueue_kernel(struct floor *floor, const struct bench_pass *pass,
                             struct style style) {
    size_t group = group_sizes[style.knobs[GROUP]];
    cl_ulong depth = depths[style.knobs[DEPTH]] * (group == 1 ? 256 : 1);
    cl_ulong count = granule_count(pass) * (GRANULE / VECTOR_BYTES);
    cl_mem buffers[] = {buffer(pass->in[0]), buffer(pass->in[1]), buffer(pass->out),
                        pass->out ? NULL : buffer(pass->in[0])};
    cl_ulong numbers[] = {first_granule(pass) * (GRANULE / VECTOR_BYTES), count, depth, group};
    for (cl_uint i = 0; i < 4; i++) {
        clSetKernelArg(floor->kernel, i, sizeof(cl_mem), &buffers[i]);
        clSetKernelArg(floor->kernel, 4 + i, sizeof(cl_ulong), &numbers[i]);
    }
    size_t per_group = group * depth * LOADS;
    size_t items = (count + per_group - 1) / per_group * group;
    return clEnqueueNDRangeKernel(floor->c->team->info.queue, floor->kernel, 1, NULL, &items,
                                  &group, 0, NULL, NULL);
}

static cl_int enqueue(struct floor *floor, const struct bench_pass *pass, struct style style) {
    if (!style.knobs[DRIVER] || !is_fill_or_copy(pass))
        return enqueue_kernel(floor, pass, style);
    cl_command_queue queue = floor->c->team->info.queue;
    size_t at = first_granule(pass) * GRANULE;
    size_t bytes = granule_count(pass) * GRANULE;
    static const cl_uint zero = 0;
    if (pass->in[0])
        return clEnqueueCopyBuffer(queue, buffer(pass->in[0]), buffer(pass->out), at, at, bytes, 0,
                                   NULL, NULL);
    return clEnqueueFillBuffer(queue, buffer(pass->out), &zero, sizeof zero, at, bytes, 0, NULL,
                               NULL);
}

static bool run(struct floor *floor, struct style style, double *seconds) {
    struct team *team = floor->c->team;
    if (!team_agree(team))
        return false;
    double start = seconds_now();
    cl_int error = CL_SUCCESS;
    for (int i = 0; i < PASS_LIMIT && !error; i++)
        if (floor->c->passes[i].bytes)
            error = enqueue(floor, &floor->c->passes[i], style);
    error = error ? error : clFinish(team->info.queue);
    *seconds = seconds_now() - start;
    return device_ok(team, error, "running the floor's pass");
}

static void describe(struct style style, char *text, size_t size) {
    if (style.knobs[DRIVER])
        snprintf(text, size, "the driver's copy or fill");
    else
        snprintf(text, size, "group=%zu depth=%d", group_sizes[style.knobs[GROUP]],
                 (int)depths[style.knobs[DEPTH]]);
}

static bool build(struct floor *floor) {
    struct team *team = floor->c->team;
    const char *text = source;
    cl_int error = CL_SUCCESS;
    cl_program program = clCreateProgramWithSource(device_context(team), 1, &text, NULL, &error);
    if (!error)
        error = clBuildProgram(program, 0, NULL, "-w", NULL, NULL);
    if (!error)
        floor->kernel = clCreateKernel(program, "pass", &error);
    if (program)
        clReleaseProgram(program);
    return device_ok(team, error, "building the floor's kernel");
}

bool floor_on_device(struct floor *floor, struct bench_case *c) {
    *floor = (struct floor){.c = c, .run = run, .describe = describe};
    floor->choices[DEPTH] = sizeof depths / sizeof *depths;
    floor->choices[GROUP] = sizeof group_sizes / sizeof *group_sizes;
    floor->choices[DRIVER] = is_fill_or_copy(&c->passes[0]) ? 2 : 1;
    /* Rank 0 goes first, since PoCL's cache races when ranks build one program at once. */
    if (c->team->info.rank == 0)
        build(floor);
    return team_agree(c->team) && (c->team->info.rank == 0 || build(floor));
}

void floor_release(struct floor *floor) {
    if (floor->kernel)
        clReleaseKernel(floor->kernel);
    floor->kernel = NULL;
}
