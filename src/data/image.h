/* Image files, known by their contents: JPEG, PNG, WebP, TIFF, BMP, GIF and PNM. Pixels are bytes,
 * row by row, with a pixel's channels together. Any thread may call these. */
#ifndef WICK_DATA_IMAGE_H
#define WICK_DATA_IMAGE_H

#include "io/preprocessing.h"
#include "ops/batch.h"

#include <math.h>
#include <stddef.h>

/* A larger image, or file, is refused before any of it is decoded. */
#define WICK_MAX_IMAGE_PIXELS ((int64_t)1 << 28)
#define WICK_MAX_IMAGE_BYTES ((int64_t)1 << 30)

/* Fills shape.h x shape.w pixels of 1 or 3 channels, upright. Grey is BT.601. `options` may be
 * NULL for the defaults. A bad file is WICK_BAD_INPUT, with the message "PATH: reason". */
wick_status wick_image_load(const char *path, wick_shape shape, const wick_image_options *options,
                            uint8_t *pixels);
/* The same, but of the random crop that wick_batch_box draws from `min_area` and `stream`. */
wick_status wick_image_crop(const char *path, wick_shape shape, const wick_image_options *options,
                            float min_area, uint64_t stream, uint8_t *pixels);
/* wick_image_load for an image of up to 4 channels that is in memory. */
wick_status wick_image_fit(const uint8_t *image, wick_shape from, wick_shape shape,
                           const wick_image_options *options, uint8_t *pixels);

/* Where an image lies in a network's input: the box of it fills the rectangle, and all else is
 * padding. */
typedef struct {
    wick_box box;
    int64_t top, left, height, width;
} wick_placement;

/* The geometry of wick_image_crop, for an upright image of the shape `own`. */
wick_status wick_image_place(wick_shape own, wick_shape shape, const wick_image_options *options,
                             float min_area, uint64_t stream, wick_placement *placement);

typedef struct {
    uint8_t *pixels; /* for the caller to free, even after a failure */
    wick_shape shape;
    bool has_orientation, is_lossy;
} wick_raw_image;

/* A file's pixels as they are stored, for a mask. A PNG, BMP or TIFF with a palette gives its
 * indices as grey. Deep samples keep their values, and a PGM's are not scaled to its maximum. They
 * are turned upright by the file's own EXIF orientation, or else by `orientation`. The message of a
 * failure is only the reason. */
wick_status wick_image_read_raw(const char *path, int orientation, wick_raw_image *image);

/* What decoding a file showed. */
typedef struct {
    uint64_t digest;       /* of its bytes */
    int32_t height, width; /* upright */
    uint8_t orientation;   /* EXIF's, or 0 */
    uint8_t channels;      /* 1 if it is grey, and otherwise 3 */
    bool loses_depth;      /* its samples have over 8 bits, and become few levels, or are clipped */
    bool loses_alpha;      /* its background makes it blank, and `better_alpha` would not */
    uint8_t better_alpha;  /* a wick_alpha */
    float low, high;       /* the extremes of samples that have over 8 bits */
} wick_image_facts;

/* Decodes all of the file. The message of a failure is only the reason. */
wick_status wick_image_check(const char *path, const wick_image_options *options,
                             wick_image_facts *facts);
/* Whether a file begins as an image of any format does, even one that Wick does not read. */
bool wick_image_recognised(const char *path);

/* What a file is, if it is what a failed download leaves in place of data; or NULL. */
const char *wick_failed_download(const char *bytes, size_t size);

/* Rounds a value from 0 to 255. */
static inline uint8_t wick_byte(float value)
{
    return (uint8_t)(int)(value + 0.5F); /* NOLINT(bugprone-incorrect-roundings): never negative */
}

/* Maps `low` to 0 and `high` to 255, and clips. NaN gives 0. */
static inline uint8_t wick_scale_to_byte(double value, double low, double high)
{
    const double scaled = 255 * (value - low) / (high - low);
    return scaled >= 255 ? 255 : scaled > 0 ? wick_byte((float)scaled) : 0;
}

/* Takes 1 to 4 channels. The caller frees `png`. */
wick_status wick_png_encode(const uint8_t *pixels, wick_shape shape, uint8_t **png, size_t *size);
/* Writes atomically. */
wick_status wick_png_save(const uint8_t *pixels, wick_shape shape, const char *path);

#endif
