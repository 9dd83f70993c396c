/* One step of AdamW, in torch.optim.AdamW's order of operations. */

#if GPU_SHAPE
#define LANES 4
#define vec float4
#define load_vec(i, data) ((global const vec *)(data))[i]
#define store_vec(value, i, data) ((global vec *)(data))[i] = value
#else
#define LANES 16
#define vec float16
#define load_vec vload16
#define store_vec vstore16
#endif

#define LOAD_ONE(i, data) data[i]
#define STORE_ONE(value, i, data) data[i] = value

#define UPDATE(type, load, store, i)                                                               \
    {                                                                                              \
        type g = load(i, gradient), m = load(i, first);                                            \
        m += job.first_share * (g - m);                                                            \
        type v = job.beta2 * load(i, second) + job.second_share * g * g;                           \
        type change = job.step_size * m / (sqrt(v) * job.second_gain + job.epsilon);               \
        store(job.keep *load(i, parameter) - change, i, parameter);                                \
        store(m, i, first);                                                                        \
        store(v, i, second);                                                                       \
    }

kernel void adamw(adamw_job job, global float *parameter, global const float *gradient,
                  global float *first, global float *second) {
    parameter += job.offsets[ADAMW_PARAMETER];
    gradient += job.offsets[ADAMW_GRADIENT];
    first += job.offsets[ADAMW_FIRST];
    second += job.offsets[ADAMW_SECOND];
    /* A GPU's vectors must be aligned. */
    size_t addresses = (size_t)parameter | (size_t)gradient | (size_t)first | (size_t)second;
    long vectors = GPU_SHAPE && addresses % 16 ? 0 : job.count / LANES;
    long me = get_global_id(0), all = get_global_size(0);
    /* A CPU's thread takes one run; a GPU's neighbours take neighbouring vectors. */
    long begin = GPU_SHAPE ? me : vectors * me / all;
    long end = GPU_SHAPE ? vectors : vectors * (me + 1) / all;
    for (long i = begin; i < end; i += GPU_SHAPE ? all : 1)
        UPDATE(vec, load_vec, store_vec, i)
    for (long i = vectors * LANES + me; i < job.count; i += all)
        UPDATE(float, LOAD_ONE, STORE_ONE, i)
}
