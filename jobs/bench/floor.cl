/* A plain pass over `count` vectors of 16 bytes, from `first` on. Any buffer may be NULL.
 * A work-item moves `depth` groups of `LOADS` vectors, `stride` apart. On a GPU, neighbouring
 * work-items take neighbouring vectors; on a CPU, each walks a range of its own (stride 1). */
#define LOADS 4

kernel void pass(global const uint4 *a, global const uint4 *b, global uint4 *out,
                 global uint4 *sink, ulong first, ulong count, ulong depth, ulong stride) {
    ulong item = get_global_id(0);
    ulong at = first + item / stride * stride * depth * LOADS + item % stride;
    ulong end = first + count;
    uint4 sum = 0;
    for (ulong step = 0; step < depth; step++, at += LOADS * stride) {
        uint4 v[LOADS];
#pragma unroll
        for (int i = 0; i < LOADS; i++) {
            ulong index = at + i * stride;
            v[i] = 1;
            if (a && index < end)
                v[i] ^= a[index];
            if (b && index < end)
                v[i] ^= b[index];
        }
#pragma unroll
        for (int i = 0; i < LOADS; i++) {
            ulong index = at + i * stride;
            sum ^= v[i];
            if (out && index < end)
                out[index] = v[i];
        }
    }
    /* Never true in practice, but the compiler must keep the loads. */
    if (sink && all(sum == (uint4)(0x9e3779b9, 0x7f4a7c15, 0xf39cc060, 0x5cedc834)))
        *sink = sum;
}
