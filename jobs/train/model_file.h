/* The model's arrays in tensor files, each rank moving its own rows. Every call is collective. */
#ifndef JOBS_TRAIN_MODEL_FILE_H
#define JOBS_TRAIN_MODEL_FILE_H

#include "train/model.h"

/* What a file holds of each parameter: the number of its roles, from the first. */
enum contents { VALUES_ALONE = VALUE + 1, WITH_MOMENTS = SECOND_MOMENT + 1 };

/* Sets a parameter from a tensor file of any float type. */
bool model_initialise(struct model *model, enum parameter parameter, const char *spec);

/* Sets the parameters and their moments from an open safetensors file. */
bool model_read(struct model *model, struct tensor_file *file);

/* Sets "crc32.NAME" in `checksums` for each parameter and moment, to the CRC-32 of its bytes in a
 * file. That does not depend on the grid of ranks. */
bool model_checksums(struct model *model, json_t *checksums);

/* Replaces the file at `path`, unless a value is not finite. A rehearsal writes nothing, but finds
 * out whether it could. */
bool model_write(struct model *model, enum contents contents, const char *path, json_t *metadata,
                 bool rehearsal);

#endif
