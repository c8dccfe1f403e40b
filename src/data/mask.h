/* A mask: for each pixel of an image, its class or WICK_IGNORED. */
#ifndef WICK_DATA_MASK_H
#define WICK_DATA_MASK_H

#include "data/image.h"

typedef struct {
    char *path;
    int orientation; /* that turns it upright, if it has no EXIF data of its own */
} wick_mask_file;

/* How a set's masks show their classes. */
typedef struct {
    enum { WICK_BY_INDEX, WICK_BLACK_AND_WHITE, WICK_BY_COLOUR } kind;
    int classes;
    uint32_t colours[WICK_IGNORED]; /* 0xRRGGBB */
} wick_legend;

/* 0xRRGGBB, of a pixel of 1 to 4 channels. Alpha plays no part. */
static inline uint32_t wick_colour_of(const uint8_t *pixel, int64_t channels)
{
    return channels < 3 ? pixel[0] * 0x010101U
                        : (uint32_t)(pixel[0] << 16 | pixel[1] << 8 | pixel[2]);
}

static inline bool wick_is_grey(uint32_t colour)
{
    return colour == (colour & 255) * 0x010101U;
}

/* Fails, naming that file, if the colour is no class. */
wick_status wick_legend_class(const wick_legend *legend, uint32_t colour, const char *path,
                              uint8_t *class);

/* The mask of what wick_image_crop gives with the same arguments. Padding is ignored. */
wick_status wick_mask_crop(wick_mask_file file, const wick_legend *legend, wick_shape shape,
                           const wick_image_options *options, float min_area, uint64_t stream,
                           uint8_t *classes);
/* The same for a mask that is in memory. */
wick_status wick_mask_fit(const uint8_t *mask, wick_shape own, wick_shape shape,
                          const wick_image_options *options, float min_area, uint64_t stream,
                          uint8_t *classes);

/* Lays a class's colour over an RGB pixel. Class 0 is clear, and what is ignored turns white. */
void wick_mask_tint(int class, uint8_t *pixel);

#endif
