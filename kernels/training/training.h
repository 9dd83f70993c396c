/* What the host tells the kernels of the fused output layer and of AdamW. Both sides compile this,
 * after job.h. */
#ifndef SL_TRAINING_JOBS_H
#define SL_TRAINING_JOBS_H

/* Beside TYPE_F32, TYPE_BF16 and TYPE_F16: the upper 16 bits of an f32, whose lower 16 lie in
 * another matrix. So a 16-bit gradient holds half of its own f32 sum until that is complete. */
#define TYPE_UPPER_HALF 4
#define TYPE_ABSENT 5

/* In elements. */
typedef struct {
    job_int type;
    job_int offset, row_stride, column_stride;
} matrix_view;

/* to = from + plus. */
typedef struct {
    job_int rows, columns;
    matrix_view from, plus, to, lower_half;
} convert_job;

enum { ADAMW_PARAMETER, ADAMW_GRADIENT, ADAMW_FIRST, ADAMW_SECOND, ADAMW_TENSORS };

typedef struct {
    job_int count;
    job_int offsets[ADAMW_TENSORS]; /* in elements */
    float keep;                     /* of the parameter, after the weight decay */
    float first_share, second_share, beta2;
    float step_size, second_gain; /* with the corrections of the moments' bias */
    float epsilon;
    float unused;
} adamw_job;

#endif
