#include "train/origin.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "cli/json.h"
#include "cli/random.h"

/* Features may be too large to read at every start, so a few rows stand for them, each by a hash
 * of a few digits. */
enum { WITNESS_ROWS = 256, DIGITS = 8 };

/* In place of the hash of a row that is not finite. It matches any, so that the row can be mended
 * once it has stopped the run. */
static const char ANY_ROW[] = "--------";

static const char *const start_options[] = {"initial-weight", "initial-bias"};
enum { STARTS = sizeof start_options / sizeof *start_options };

static int64_t witnesses(const struct dataset *data) {
    return !data->features.bytes ? 0 : data->rows < WITNESS_ROWS ? data->rows : WITNESS_ROWS;
}

/* Evenly spread, from the first row to the last. */
static int64_t witness_row(const struct dataset *data, int64_t index) {
    return index ? index * (data->rows - 1) / (witnesses(data) - 1) : 0;
}

static void hash_row(const float *features, int64_t width, char *digits) {
    uint64_t hash = 0;
    bool finite = true;
    for (int64_t i = 0; i < width; i++) {
        hash = random_bits(hash, load_integer((DLDataType){kDLUInt, 32, 1}, features, i));
        finite &= isfinite(features[i]) != 0;
    }
    snprintf(digits, DIGITS + 1, "%08" PRIx32, (uint32_t)hash);
    if (!finite)
        memcpy(digits, ANY_ROW, sizeof ANY_ROW);
}

static bool describe_features(json_t *origin, const struct dataset *data, struct failure *failure) {
    char hashes[WITNESS_ROWS * DIGITS + 1] = "";
    float *features = calloc(data->width, sizeof *features);
    bool ok = features || FAIL(failure, "out of memory for a row");
    for (int64_t i = 0, label; ok && i < witnesses(data); i++) {
        ok = dataset_gather(data, &(int64_t){witness_row(data, i)}, 1, &label, features, failure);
        hash_row(features, data->width, hashes + i * DIGITS);
    }
    free(features);
    json_object_set_new(origin, "features", json_string(hashes));
    return ok;
}

/* A hash, since a file's name need not be UTF-8. */
static json_t *describe_name(const char *name) {
    uint64_t hash = 0;
    for (const char *c = name; c && *c; c++)
        hash = random_bits(hash, (unsigned char)*c);
    return name ? json_sprintf("%016" PRIx64, hash) : json_string("");
}

bool origin_describe(json_t *origin, const struct train_settings *settings,
                     const struct dataset *data, const struct block *class_weights,
                     struct failure *failure) {
    uint64_t hash = data->fingerprint;
    for (int64_t i = 0; settings->class_weights && i < settings->classes; i++)
        hash = random_bits(hash, load_integer(TYPE_I64, class_weights->tensor.data, i));
    json_object_set_new(origin, "data", json_sprintf("%016" PRIx64, hash));
    const char *starts[STARTS] = {settings->initial_weight, settings->initial_bias};
    for (int i = 0; i < STARTS; i++)
        json_object_set_new(origin, start_options[i], describe_name(starts[i]));
    return describe_features(origin, data, failure);
}

/* Returns -1 if none differs. A checkpoint of version 1 has no hashes to compare. */
static int64_t find_changed_row(const char *now, const char *then, const struct dataset *data) {
    for (size_t at = 0; at < strlen(now) && at < strlen(then); at += DIGITS)
        if (strncmp(now + at, then + at, DIGITS) != 0 && strncmp(then + at, ANY_ROW, DIGITS) != 0)
            return witness_row(data, (int64_t)at / DIGITS);
    return -1;
}

bool origin_continue(json_t *origin, json_t *recorded, const char *path, const struct dataset *data,
                     struct failure *failure) {
    if (strcmp(json_text_of(origin, "data"), json_text_of(recorded, "data")) != 0)
        return REFUSE(failure,
                      "%s was trained on other data: give the same --features, --labels and "
                      "--class-weights",
                      path);
    int64_t row = find_changed_row(json_text_of(origin, "features"),
                                   json_text_of(recorded, "features"), data);
    if (row >= 0)
        return REFUSE(failure, "%s was trained on other data: row %" PRId64 " of %s has changed",
                      path, row, data->features.tensor.file.name);
    /* A script may repeat its first command with --resume, but no other start can take effect. */
    for (int i = 0; i < STARTS; i++) {
        const char *option = start_options[i];
        json_t *then = json_object_get(recorded, option);
        if (then && *json_text_of(origin, option) &&
            !json_equal(json_object_get(origin, option), then))
            return REFUSE(failure, "%s did not start from this --%s; leave it out to resume", path,
                          option);
        if (then)
            json_object_set(origin, option, then);
    }
    return true;
}
