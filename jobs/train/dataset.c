#include "train/dataset.h"

#include <math.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cli/random.h"
#include "cli/targets.h"
#include "files/tiling.h"

static bool map(struct mapped_tensor *mapped, struct failure *failure) {
    const struct file *file = &mapped->tensor.file;
    void *bytes = mmap(NULL, file->size, PROT_READ, MAP_SHARED, file->fd, 0);
    if (bytes == MAP_FAILED)
        return file_error(file->name, "map", failure);
    mapped->bytes = bytes;
    /* Reading ahead pays only if what it reads is still in memory when its turn comes. */
    if (file->size / sysconf(_SC_PAGESIZE) > sysconf(_SC_PHYS_PAGES) / 2)
        madvise(bytes, file->size, MADV_RANDOM);
    return true;
}

static bool check_features(struct dataset *data, struct shape *rows, struct failure *failure) {
    const struct tensor_file *features = &data->features.tensor;
    *rows = features->layout.shape;
    if (!type_is_float(features->layout.type))
        return REFUSE(failure, "%s: features must be f32, bf16, f16 or f64, not %s",
                      features->file.name, type_name(features->layout.type));
    if (rows->ndim < 2 || shape_elements(rows) == 0)
        return REFUSE(failure, "%s: its shape is %s, but features are rows x H, with neither 0",
                      features->file.name, shape_format(rows).text);
    data->width = rows->length[--rows->ndim];
    data->rows = shape_elements(rows);
    return true;
}

static bool scan_labels(struct dataset *data, int64_t ignore_index, struct failure *failure) {
    const struct tensor_file *file = &data->labels.tensor;
    struct layout row_major = file->layout;
    layout_pack(&row_major, false);
    struct tiling tiling = tiling_make(&row_major, 1 << 16);
    struct block block = {0};
    int64_t largest = 0, limit = data->classes ? data->classes : INT64_MAX;
    data->fingerprint = random_bits(data->rows, data->width);
    bool ok = true;
    for (int64_t index = 0, row = 0; ok && index < tiling.boxes; index++) {
        struct box box = tiling_box(&tiling, index);
        ok = block_read_as(&block, TYPE_I64, file, &box, failure) &&
             labels_check(&block, file, row, limit, ignore_index, failure);
        const int64_t *labels = block.tensor.data;
        for (int64_t i = 0, count = shape_elements(&box.shape); ok && i < count; i++, row++) {
            largest = labels[i] > largest && labels[i] != ignore_index ? labels[i] : largest;
            data->fingerprint += random_bits(row, labels[i]);
        }
    }
    block_free(&block);
    if (data->classes == 0)
        data->classes = largest + 1;
    return ok;
}

bool dataset_open(struct dataset *data, const char *features, const char *labels, int64_t classes,
                  int64_t ignore_index, struct failure *failure) {
    data->classes = classes;
    struct shape rows;
    return tensor_open(&data->features.tensor, features, failure) &&
           tensor_open(&data->labels.tensor, labels, failure) &&
           check_features(data, &rows, failure) &&
           labels_check_type(&data->labels.tensor, failure) &&
           fit_to_rows(&data->labels.tensor, &rows, false, features, failure) &&
           scan_labels(data, ignore_index, failure) && map(&data->features, failure) &&
           map(&data->labels, failure);
}

static void unmap(struct mapped_tensor *mapped) {
    if (mapped->bytes)
        munmap(mapped->bytes, mapped->tensor.file.size);
    tensor_close(&mapped->tensor);
}

void dataset_close(struct dataset *data) {
    unmap(&data->features);
    unmap(&data->labels);
}

struct dataset dataset_synthetic(uint64_t stream, int64_t rows, int64_t width, int64_t classes) {
    return (struct dataset){rows, width, classes, random_bits(stream, width), .stream = stream};
}

/* Classes are as unequal as words are (Zipf's law), and a row is its class's centre plus noise. */
static void make_row(const struct dataset *data, int64_t row, int64_t *label, float *features) {
    enum { CENTRES = 0 };
    uint64_t seed = random_bits(data->stream, row);
    double share = (double)(random_bits(seed, data->width) >> 11) * 0x1p-53;
    *label = ((int64_t)pow((double)data->classes + 1, share) - 1) % data->classes;
    uint64_t centre = random_bits(CENTRES, *label);
    for (int64_t i = 0; features && i < data->width; i++)
        features[i] = random_normal(centre, i) + random_normal(seed, i) / 2;
}

struct row_reader {
    const char *first;
    int64_t stride;
    size_t size;
    bool swapped;
};

static struct row_reader find_row(const struct mapped_tensor *mapped, int64_t row) {
    const struct layout *layout = &mapped->tensor.layout;
    int last = layout->shape.ndim - 1;
    int64_t size = (int64_t)type_size(layout->type), element = 0;
    for (int axis = last - 1; axis >= 0; axis--) {
        element += row % layout->shape.length[axis] * layout->strides[axis];
        row /= layout->shape.length[axis];
    }
    return (struct row_reader){mapped->bytes + layout->offset + element * size,
                               layout->strides[last] * size, size, layout->swapped};
}

/* Returns it in this machine's byte order. */
static const void *entry(const struct row_reader *row, int64_t index, uint64_t *spare) {
    const char *bytes = row->first + index * row->stride;
    if (!row->swapped)
        return bytes;
    swap_bytes(memcpy(spare, bytes, row->size), 1, row->size);
    return spare;
}

static void copy_row(const struct dataset *data, int64_t row, int64_t *label, float *features) {
    uint64_t spare;
    struct row_reader reader = find_row(&data->labels, row);
    *label = load_integer(data->labels.tensor.layout.type, entry(&reader, 0, &spare), 0);
    if (!features)
        return;
    DLDataType type = data->features.tensor.layout.type;
    reader = find_row(&data->features, row);
    if (type_equal(type, TYPE_F32) && reader.stride == sizeof(float) && !reader.swapped)
        memcpy(features, reader.first, data->width * sizeof(float));
    else
        for (int64_t i = 0; i < data->width; i++)
            features[i] = (float)load_float(type, entry(&reader, i, &spare), 0);
}

static sigjmp_buf read_failed;

static void on_bus_error(int signal_number) {
    (void)signal_number;
    siglongjmp(read_failed, 1);
}

bool dataset_gather(const struct dataset *data, const int64_t *rows, int64_t count, int64_t *labels,
                    float *features, struct failure *failure) {
    /* That is how a mapped file reports a failed read. */
    static struct sigaction previous;
    sigaction(SIGBUS, &(struct sigaction){.sa_handler = on_bus_error}, &previous);
    if (sigsetjmp(read_failed, 1) != 0) {
        sigaction(SIGBUS, &previous, NULL);
        return FAIL(failure, "%s: cannot read: the file was cut short, or its disk failed",
                    (features ? data->features : data->labels).tensor.file.name);
    }
    for (int64_t i = 0; i < count; i++)
        (data->features.bytes ? copy_row : make_row)(data, rows[i], &labels[i],
                                                     features ? features + i * data->width : NULL);
    sigaction(SIGBUS, &previous, NULL);
    return true;
}

/* A Feistel network permutes the numbers below a power of four, with no table. Applying it until
 * the result is a row again permutes the rows. */
int64_t shuffled_row(uint64_t seed, int64_t rows, int64_t position) {
    enum { ROUNDS = 6 };
    int half = 1;
    while (rows > INT64_C(1) << 2 * half)
        half++;
    uint64_t key = random_bits(seed, position / rows), mask = (UINT64_C(1) << half) - 1;
    uint64_t x = position % rows;
    do {
        for (int round = 0; round < ROUNDS; round++) {
            uint64_t low = x & mask;
            x = low << half | ((x >> half ^ random_bits(key + round, low)) & mask);
        }
    } while (x >= (uint64_t)rows);
    return (int64_t)x;
}
