/* What the decoders of each image format share. The message of a failure is only the reason. */
#ifndef WICK_DATA_DECODER_H
#define WICK_DATA_DECODER_H

#include "data/image.h"
#include "ops/batch.h"

typedef struct {
    const char *path;
    uint8_t *bytes; /* the file, and then a zero */
    size_t size;
    wick_image_options options;
    wick_shape wanted; /* upright; all zero if the file is only to be checked */
    float min_area;    /* for a random crop, with `stream`; 0 for the centre crop */
    uint64_t stream;
    bool raw; /* for wick_image_read_raw */

    /* From wick_decoding_plan. */
    int orientation;   /* EXIF's, from 1 to 8 */
    wick_shape own;    /* upright */
    wick_shape stored; /* `wanted` without any padding, in the file's orientation */
    wick_box box;      /* the crop, in the file's orientation and in units of `pixels` */

    /* From the decoder: at least the box and the filter's support around it. */
    uint8_t *pixels;
    wick_shape shape;
    bool is_lossy;
    double low, high, full; /* from wick_decoding_level; `full` is 0 if that was never called */
} wick_decoding;

#define wick_fail_cut_short() wick_fail(WICK_BAD_INPUT, "the file is cut short")

/* A decoder calls this once it knows the size, and before it allocates. */
wick_status wick_decoding_plan(wick_decoding *job, int64_t height, int64_t width, bool grey);
/* Sets the orientation from EXIF data, with or without its "Exif" prefix. Damaged data
 * changes nothing. */
void wick_decoding_orient(wick_decoding *job, const uint8_t *tiff, size_t size);

/* A decoder passes each sample of over 8 bits through this, with the format's own value of white
 * and the byte that the sample gives without a range. */
static inline uint8_t wick_decoding_level(wick_decoding *job, double value, double full,
                                          uint8_t usual)
{
    const wick_image_options *options = &job->options;
    if (isfinite(value)) {
        job->low = job->full == 0 || value < job->low ? value : job->low;
        job->high = job->full == 0 || value > job->high ? value : job->high;
        job->full = full;
    }
    return wick_has_range(options) ? wick_scale_to_byte(value, options->low, options->high) : usual;
}

/* The caller frees `pixels`, even after a failure. */
wick_status wick_bmp_decode(wick_decoding *job);
wick_status wick_gif_decode(wick_decoding *job);
wick_status wick_jpeg_decode(wick_decoding *job);
wick_status wick_png_decode(wick_decoding *job);
wick_status wick_pnm_decode(wick_decoding *job);
wick_status wick_tiff_decode(wick_decoding *job);
wick_status wick_webp_decode(wick_decoding *job);
/* For PNG, GIF and BMP, once planned. `deep` is for 16 bits in each sample. */
wick_status wick_stb_decode(wick_decoding *job, int64_t height, int64_t width, bool deep);

/* wick_batch_resample for a whole image of up to 4 channels, and much faster. It can also be
 * bicubic. */
wick_status wick_resize(const uint8_t *image, wick_shape from, wick_box box, wick_shape to,
                        bool bicubic, uint8_t *pixels);

/* An unsigned number of up to 8 bytes. */
static inline uint64_t wick_read_number(const uint8_t *bytes, int size, bool big_endian)
{
    uint64_t number = 0;
    for (int i = 0; i < size; i++)
        number = number << 8 | bytes[big_endian ? i : size - 1 - i];
    return number;
}

#endif
