/* to = from + plus, for matrices of any types and strides. The sum is f32, rounded once. */

static long place(matrix_view view, long row, long column) {
    return view.offset + row * view.row_stride + column * view.column_stride;
}

static float load(global const ushort *data, int type, long at, global const ushort *lower_half,
                  long lower_at) {
    if (type == TYPE_ABSENT)
        return 0;
    if (type == TYPE_F32)
        return ((global const float *)data)[at];
    if (type == TYPE_F16)
        return vload_half(at, (global const half *)data);
    return as_float((uint)data[at] << 16 | (type == TYPE_UPPER_HALF ? lower_half[lower_at] : 0u));
}

kernel void convert(convert_job job, global const ushort *from, global const ushort *plus,
                    global ushort *to, global ushort *lower_half) {
    for (long i = get_global_id(0); i < job.rows * job.columns; i += get_global_size(0)) {
        long row = i / job.columns, column = i - row * job.columns;
        long at = place(job.to, row, column), lower_at = place(job.lower_half, row, column);
        float value = load(from, job.from.type, place(job.from, row, column), 0, 0) +
                      load(plus, job.plus.type, place(job.plus, row, column), lower_half, lower_at);
        uint bits = as_uint(value);
        if (job.to.type == TYPE_F32) {
            ((global float *)to)[at] = value;
        } else if (job.to.type == TYPE_F16) {
            vstore_half_rte(value, at, (global half *)to);
        } else if (job.to.type == TYPE_BF16) {
            to[at] = isnan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
        } else {
            to[at] = bits >> 16;
            lower_half[lower_at] = bits;
        }
    }
}
