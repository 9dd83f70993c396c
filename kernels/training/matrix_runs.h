/* The arithmetic of matrix_jobs.h, on a *run*: up to RUN elements of one row, which one work-item
 * takes together. They lie GROUP columns apart, so that a group's members touch neighbouring
 * elements. The host compiles this too, as a group of one. */
#ifndef SL_MATRIX_RUNS_H
#define SL_MATRIX_RUNS_H

#ifdef GROUP
#define VECTORISED(pragma)
#define square_root sqrt
#else
#define GPU_SHAPE 0
#define GROUP 1
#define VECTORISED(pragma) _Pragma(pragma)
#define square_root sqrtf
#endif

#if GPU_SHAPE
#define RUN 4
#define FOR_I(count) UNROLLED for (int i = 0; i < RUN; i++) if (i < (count))
#else
#define RUN 1024
#define FOR_I(count) for (long i = 0; i < (count); i++)
#endif
#define EACH_I(count) VECTORISED("omp simd") FOR_I(count)

/* As in torch.nn.functional.normalize, a shorter row is divided by this instead of its length. */
#define LEAST_LENGTH 1e-12F

typedef struct {
    long type;
    GLOBAL uchar *data;
    long step; /* in elements */
} matrix_run;

/* The elements of the run that starts at `column`. */
INLINE long run_length(long columns, long column) {
    long left = (columns - column + GROUP - 1) / GROUP;
    return left < RUN ? left : RUN;
}

/* NOLINTBEGIN(performance-no-int-to-ptr): on the host, an offset is an address */

/* In elements from the tensor's first. False for a pick of -1. */
INLINE bool find_row(const row_map *map, GLOBAL const uchar *picks, long row, long *position) {
    long number = map->first + row;
    if (map->has_picks)
        number = AT(const long, picks, map->picks_offset)[number];
    *position = 0;
    if (number < 0)
        return false;
    for (long axis = map->axes - 1; axis > 0; number /= map->lengths[axis--])
        *position += number % map->lengths[axis] * map->strides[axis];
    *position += number * map->strides[0];
    return true;
}

INLINE matrix_run run_at(matrix_view view, GLOBAL const uchar *buffer, long row, long column,
                         long mapped_row) {
    long at = (view.is_mapped ? mapped_row : row * view.row_stride) + column * view.column_stride;
    matrix_run run = {view.type,
                      AT(uchar, buffer, view.offset + at * (view.type == MATRIX_F32 ? 4 : 2)),
                      view.column_stride * GROUP};
    return run;
}

/* NOLINTEND(performance-no-int-to-ptr) */

INLINE void load_spaced(float *values, long count, matrix_run from, long step,
                        GLOBAL const ushort *rest) {
    GLOBAL const float *singles = (GLOBAL const float *)from.data;
    GLOBAL const ushort *halves = (GLOBAL const ushort *)from.data;
    if (from.type == MATRIX_F32) {
        EACH_I(count) values[i] = singles[i * step];
    } else if (from.type == MATRIX_BF16) {
        EACH_I(count) values[i] = bf16_value(halves[i * step]);
    } else if (from.type == MATRIX_F16) {
        EACH_I(count) values[i] = f16_value(halves[i * step]);
    } else {
        EACH_I(count) values[i] = as_float((uint)halves[i * step] << 16 | rest[i * GROUP]);
    }
}

INLINE void store_spaced(const float *values, long count, matrix_run to, long step,
                         GLOBAL ushort *rest) {
    GLOBAL float *singles = (GLOBAL float *)to.data;
    GLOBAL ushort *halves = (GLOBAL ushort *)to.data;
    if (to.type == MATRIX_F32) {
        EACH_I(count) singles[i * step] = values[i];
    } else if (to.type == MATRIX_BF16) {
        EACH_I(count) halves[i * step] = bf16_bits(values[i]);
    } else if (to.type == MATRIX_F16) {
        EACH_I(count) halves[i * step] = f16_bits(values[i]);
    } else {
        EACH_I(count) {
            halves[i * step] = (ushort)(as_uint(values[i]) >> 16);
            rest[i * GROUP] = (ushort)as_uint(values[i]);
        }
    }
}

/* A step that the compiler knows to be 1 gives whole vectors. */
INLINE void load_run(float *values, long count, matrix_run from, GLOBAL const ushort *rest) {
    if (GROUP == 1 && from.step == 1)
        load_spaced(values, count, from, 1, rest);
    else
        load_spaced(values, count, from, from.step, rest);
}

INLINE void store_run(const float *values, long count, matrix_run to, GLOBAL ushort *rest) {
    if (GROUP == 1 && to.step == 1)
        store_spaced(values, count, to, 1, rest);
    else
        store_spaced(values, count, to, to.step, rest);
}

/* `buffers` has one for each of the job's views, and then the picks'. */
INLINE void convert_run(const convert_job *job, GLOBAL uchar *const *buffers, long row,
                        long column) {
    long count = run_length(job->columns, column), mapped_row;
    bool exists = find_row(&job->map, buffers[CONVERT_MATRICES], row, &mapped_row);
    if (!exists && job->views[CONVERT_TO].is_mapped)
        return;
    matrix_run runs[CONVERT_MATRICES];
    for (int m = 0; m < CONVERT_MATRICES; m++)
        runs[m] = run_at(job->views[m], buffers[m], row, column, mapped_row);
    GLOBAL ushort *rest = (GLOBAL ushort *)runs[CONVERT_REST].data;
    float values[RUN], others[RUN];
    if (exists && runs[CONVERT_FROM].type != MATRIX_ABSENT) {
        load_run(values, count, runs[CONVERT_FROM], rest);
    } else {
        EACH_I(count) values[i] = job->fill;
    }
    if (runs[CONVERT_ROW_FACTORS].type != MATRIX_ABSENT) {
        float factor = *(GLOBAL const float *)runs[CONVERT_ROW_FACTORS].data;
        EACH_I(count) values[i] *= factor;
    }
    if (runs[CONVERT_COLUMN_FACTORS].type != MATRIX_ABSENT) {
        GLOBAL const float *factors = (GLOBAL const float *)runs[CONVERT_COLUMN_FACTORS].data;
        EACH_I(count) values[i] *= factors[i * GROUP];
    }
    if (runs[CONVERT_PLUS].type != MATRIX_ABSENT) {
        load_run(others, count, runs[CONVERT_PLUS], rest);
        EACH_I(count) values[i] += others[i];
    }
    store_run(values, count, runs[CONVERT_TO], rest);
}

/* This member's part of x . x, or of x . g. */
INLINE float dot_part(const measure_job *job, GLOBAL uchar *const *buffers, long row, long member) {
    bool has_gradient = job->views[MEASURE_GRADIENT].type != MATRIX_ABSENT;
    float sum = 0, x[RUN], y[RUN];
    for (long column = member; column < job->columns; column += RUN * GROUP) {
        long count = run_length(job->columns, column);
        matrix_run vector =
            run_at(job->views[MEASURE_VECTORS], buffers[MEASURE_VECTORS], row, column, 0);
        matrix_run gradient =
            run_at(job->views[MEASURE_GRADIENT], buffers[MEASURE_GRADIENT], row, column, 0);
        load_run(x, count, vector, (GLOBAL const ushort *)vector.data);
        load_run(y, count, has_gradient ? gradient : vector, (GLOBAL const ushort *)vector.data);
        VECTORISED("omp simd reduction(+:sum)") FOR_I(count) sum += x[i] * y[i];
    }
    return sum;
}

INLINE void finish_measure(const measure_job *job, GLOBAL uchar *const *buffers, long row,
                           float dot) {
    GLOBAL float *factor =
        (GLOBAL float *)run_at(job->views[MEASURE_FACTORS], buffers[MEASURE_FACTORS], row, 0, 0)
            .data;
    GLOBAL float *multiple =
        (GLOBAL float *)run_at(job->views[MEASURE_MULTIPLES], buffers[MEASURE_MULTIPLES], row, 0, 0)
            .data;
    if (job->views[MEASURE_GRADIENT].type == MATRIX_ABSENT)
        *factor = square_root(dot) < LEAST_LENGTH ? 1 / LEAST_LENGTH : 1 / square_root(dot);
    else
        *multiple = *factor == 1 / LEAST_LENGTH ? 0 : -dot * *factor * *factor;
}

/* One step of AdamW, in torch.optim.AdamW's order of operations. */
INLINE void adamw_run(const adamw_job *job, GLOBAL uchar *const *buffers, long row, long column) {
    long count = run_length(job->columns, column), mapped_row;
    find_row(&job->map, buffers[ADAMW_MATRICES], row, &mapped_row);
    GLOBAL float *data[ADAMW_MATRICES];
    for (int m = 0; m < ADAMW_MATRICES; m++)
        data[m] = (GLOBAL float *)run_at(job->views[m], buffers[m], row, column, mapped_row).data;
    adamw_factors f = job->factors;
    EACH_I(count) {
        long at = i * GROUP;
        float gradient = data[ADAMW_GRADIENT][at], first = data[ADAMW_FIRST][at];
        first += f.first_share * (gradient - first);
        float second = f.beta2 * data[ADAMW_SECOND][at] + f.second_share * gradient * gradient;
        float change = f.step_size * first / (square_root(second) * f.second_gain + f.epsilon);
        data[ADAMW_PARAMETER][at] = f.keep * data[ADAMW_PARAMETER][at] - change;
        data[ADAMW_FIRST][at] = first;
        data[ADAMW_SECOND][at] = second;
    }
}

#endif
