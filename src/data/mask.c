/* Reads a mask's classes through its set's legend, and fits them by taking the nearest pixel. */
#include "data/mask.h"

#include <stdlib.h>
#include <string.h>

wick_status wick_legend_class(const wick_legend *legend, uint32_t colour, const char *path,
                              uint8_t *class)
{
    for (*class = 0; legend->kind == WICK_BY_COLOUR && *class < legend->classes; ++*class)
        if (legend->colours[*class] == colour)
            return WICK_OK;
    if (legend->kind == WICK_BY_COLOUR || !wick_is_grey(colour))
        return wick_fail(WICK_BAD_INPUT, "%s has the colour #%06x, which no class has", path,
                         colour);
    *class = legend->kind == WICK_BLACK_AND_WHITE ? (colour & 255) > 127 : (uint8_t)colour;
    if (*class < legend->classes || *class == WICK_IGNORED)
        return WICK_OK;
    return wick_fail(WICK_BAD_INPUT,
                     "%s has the index %d, but the classes run from 0 to %d, and %d is ignored",
                     path, *class, legend->classes - 1, WICK_IGNORED);
}

wick_status wick_mask_fit(const uint8_t *mask, wick_shape own, wick_shape shape,
                          const wick_image_options *options, float min_area, uint64_t stream,
                          uint8_t *classes)
{
    wick_placement place;
    WICK_TRY(wick_image_place(own, shape, options, min_area, stream, &place));
    const wick_box box = place.box;
    memset(classes, WICK_IGNORED, (size_t)(shape.h * shape.w));
    for (int64_t i = 0; i < place.height; i++) {
        const uint8_t *from =
            mask + wick_nearest(box.top, box.height, own.h, place.height, (float)i) * own.w;
        uint8_t *to = classes + (place.top + i) * shape.w + place.left;
        for (int64_t j = 0; j < place.width; j++)
            to[j] = from[wick_nearest(box.left, box.width, own.w, place.width, (float)j)];
    }
    return WICK_OK;
}

/* In place. A mask has long runs of one colour, so few pixels are looked up. */
static wick_status to_classes(const wick_legend *legend, const char *path, wick_shape shape,
                              uint8_t *pixels)
{
    uint32_t last = UINT32_MAX;
    uint8_t class = 0;
    for (int64_t i = 0; i < shape.h * shape.w; i++) {
        const uint32_t colour = wick_colour_of(pixels + i * shape.c, shape.c);
        if (colour != last)
            WICK_TRY(wick_legend_class(legend, last = colour, path, &class));
        pixels[i] = class;
    }
    return WICK_OK;
}

wick_status wick_mask_crop(wick_mask_file file, const wick_legend *legend, wick_shape shape,
                           const wick_image_options *options, float min_area, uint64_t stream,
                           uint8_t *classes)
{
    wick_raw_image mask;
    wick_status status = wick_image_read_raw(file.path, file.orientation, &mask);
    if (status == WICK_OK)
        status = to_classes(legend, file.path, mask.shape, mask.pixels);
    else
        status = wick_fail(status, "%s: %s", file.path, wick_last_error());
    if (status == WICK_OK)
        status = wick_mask_fit(mask.pixels, mask.shape, shape, options, min_area, stream, classes);
    free(mask.pixels);
    return status;
}

/* Hues a golden angle apart stay distinct for any number of classes. */
void wick_mask_tint(int class, uint8_t *pixel)
{
    for (int c = 0; c < 3 && class > 0; c++) {
        const float hue = 2.39996F * (float)(class - 1) - 2.09440F * (float)c;
        const float level = class == WICK_IGNORED ? 1 : fminf(fmaxf(0.4F + cosf(hue), 0), 1);
        pixel[c] = wick_byte(0.6F * (float)pixel[c] + 0.4F * 255 * level);
    }
}
