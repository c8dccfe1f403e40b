/* The first page of a TIFF file, through libtiff. Grey and RGB samples of 8 bits or more are read
 * as they are stored, which keeps their depth and their alpha. libtiff turns all else into RGBA. */
#include "data/decoder.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <tiffio.h>

typedef struct {
    uint32_t height, width;
    uint16_t bits, samples, format, photometric, planar;
    int colours; /* 1 or 3 */
    bool has_alpha, premultiplied;
    uint32_t block_height, block_width; /* of a tile, or of a strip */
} layout;

static void keep_error(const char *module, const char *format, va_list arguments)
{
    (void)module;
    char message[200];
    vsnprintf(message, sizeof message, format, arguments);
    wick_set_error("%s", message);
}

/* By default libtiff prints to stderr. */
static void set_handlers(void)
{
    TIFFSetErrorHandler(keep_error);
    TIFFSetWarningHandler(NULL);
}

#define fail_tiff(reason)                                                                          \
    wick_fail(WICK_BAD_INPUT, "damaged TIFF, or of a kind that Wick does not read (%s)", reason)

static layout read_layout(TIFF *file)
{
    layout is = {.photometric = PHOTOMETRIC_MINISBLACK};
    uint16_t extra_count = 0;
    uint16_t *extra = NULL;
    TIFFGetField(file, TIFFTAG_IMAGELENGTH, &is.height);
    TIFFGetField(file, TIFFTAG_IMAGEWIDTH, &is.width);
    TIFFGetField(file, TIFFTAG_PHOTOMETRIC, &is.photometric);
    TIFFGetField(file, TIFFTAG_EXTRASAMPLES, &extra_count, &extra);
    TIFFGetFieldDefaulted(file, TIFFTAG_BITSPERSAMPLE, &is.bits);
    TIFFGetFieldDefaulted(file, TIFFTAG_SAMPLESPERPIXEL, &is.samples);
    TIFFGetFieldDefaulted(file, TIFFTAG_SAMPLEFORMAT, &is.format);
    TIFFGetFieldDefaulted(file, TIFFTAG_PLANARCONFIG, &is.planar);
    is.colours = is.photometric <= PHOTOMETRIC_MINISBLACK ? 1 : 3;
    is.has_alpha = extra_count > 0 && extra[0] != EXTRASAMPLE_UNSPECIFIED;
    is.premultiplied = is.has_alpha && extra[0] == EXTRASAMPLE_ASSOCALPHA;
    is.block_width = is.width;
    TIFFGetFieldDefaulted(file, TIFFTAG_ROWSPERSTRIP, &is.block_height);
    TIFFGetField(file, TIFFTAG_TILELENGTH, &is.block_height);
    TIFFGetField(file, TIFFTAG_TILEWIDTH, &is.block_width);
    return is;
}

static uint8_t read_sample(wick_decoding *job, const layout *is, const void *block, int64_t index,
                           bool is_alpha)
{
    const bool is_real = is->format == SAMPLEFORMAT_IEEEFP;
    const double full = is_real ? 1 : ldexp(1, is->bits) - 1;
    double value = is->bits == 8    ? ((const uint8_t *)block)[index]
                   : is->bits == 16 ? ((const uint16_t *)block)[index]
                   : is->bits == 64 ? ((const double *)block)[index]
                   : is_real        ? ((const float *)block)[index]
                                    : (double)((const uint32_t *)block)[index];
    if (is->format == SAMPLEFORMAT_INT && value > full / 2)
        value -= full + 1;
    const uint8_t scaled = wick_scale_to_byte(value, 0, full);
    if (is_alpha)
        return scaled;
    const uint8_t level = is->bits > 8 ? wick_decoding_level(job, value, full, scaled) : scaled;
    return is->photometric == PHOTOMETRIC_MINISWHITE ? UINT8_MAX - level : level;
}

/* Reads one tile or strip. With separate planes, it holds only the channel `first`. */
static bool read_block(wick_decoding *job, const layout *is, TIFF *file, void *block, int64_t top,
                       int64_t left, uint16_t first)
{
    const int64_t channels = is->planar == PLANARCONFIG_SEPARATE ? 1 : is->samples;
    const int64_t rows = wick_min(is->block_height, is->height - top);
    const int64_t columns = wick_min(is->block_width, is->width - left);
    const tmsize_t size =
        TIFFIsTiled(file)
            ? TIFFReadTile(file, block, (uint32_t)left, (uint32_t)top, 0, first)
            : TIFFReadEncodedStrip(file, TIFFComputeStrip(file, (uint32_t)top, first), block, -1);
    if (size < rows * is->block_width * channels * is->bits / 8)
        return false;
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t column = 0; column < columns; column++) {
            uint8_t *pixel = job->pixels + ((top + row) * is->width + left + column) * is->samples;
            const int64_t index = (row * is->block_width + column) * channels;
            for (int c = 0; c < channels; c++)
                pixel[first + c] = read_sample(job, is, block, index + c, first + c >= is->colours);
        }
    }
    return true;
}

static wick_status read_as_stored(wick_decoding *job, const layout *is, TIFF *file)
{
    const tmsize_t size = TIFFIsTiled(file) ? TIFFTileSize(file) : TIFFStripSize(file);
    if (size < 1 || size > WICK_MAX_IMAGE_BYTES || !is->block_height || !is->block_width)
        return fail_tiff("its tiles or strips are empty, or over 1 GiB");
    void *block = malloc((size_t)size);
    if (!block)
        return wick_fail_allocation();
    const int planes = is->planar == PLANARCONFIG_SEPARATE ? is->samples : 1;
    bool whole = true;
    for (uint16_t plane = 0; plane < planes; plane++)
        for (int64_t top = 0; whole && top < is->height; top += is->block_height)
            for (int64_t left = 0; whole && left < is->width; left += is->block_width)
                whole = read_block(job, is, file, block, top, left, plane);
    free(block);
    return whole ? WICK_OK : fail_tiff(wick_last_error());
}

/* Makes alpha straight, as in the other formats, or opaque where that channel is padding. */
static void normalise_alpha(wick_decoding *job, bool has_alpha, bool premultiplied)
{
    const int64_t last = job->shape.c - 1;
    for (int64_t i = 0; job->shape.c % 2 == 0 && i < wick_shape_rows(job->shape); i++) {
        uint8_t *pixel = job->pixels + i * job->shape.c;
        pixel[last] = has_alpha ? pixel[last] : UINT8_MAX;
        for (int64_t c = 0; premultiplied && pixel[last] && c < last; c++)
            pixel[c] = wick_scale_to_byte(pixel[c], 0, pixel[last]);
    }
}

/* With a palette of greys, libtiff gives the indices. */
static void number_palette(TIFF *file, int bits)
{
    uint16_t *red = NULL;
    uint16_t *green = NULL;
    uint16_t *blue = NULL;
    if (bits <= 8 && TIFFGetField(file, TIFFTAG_COLORMAP, &red, &green, &blue))
        for (int i = 0; i < 1 << bits; i++)
            red[i] = green[i] = blue[i] = (uint16_t)(i * 0x101);
}

static wick_status read_page(wick_decoding *job, TIFF *file)
{
    const layout is = read_layout(file);
    uint16_t orientation = ORIENTATION_TOPLEFT;
    TIFFGetField(file, TIFFTAG_ORIENTATION, &orientation);
    job->orientation = orientation;
    uint16_t compression = COMPRESSION_NONE;
    TIFFGetField(file, TIFFTAG_COMPRESSION, &compression);
    job->is_lossy = compression == COMPRESSION_JPEG || compression == COMPRESSION_OJPEG;
    WICK_TRY(wick_decoding_plan(job, is.height, is.width, is.colours == 1));
    const bool is_plain = is.photometric <= PHOTOMETRIC_RGB;
    if (is_plain && (is.samples < is.colours || is.samples > is.colours + 1 ||
                     (is.samples == 2 && !is.has_alpha)))
        return wick_fail(WICK_BAD_INPUT,
                         "TIFF with %d bands; save grey or RGB, or put all bands in a NumPy array",
                         is.samples);
    const bool as_stored = is_plain && (is.format == SAMPLEFORMAT_IEEEFP
                                            ? is.bits == 32 || is.bits == 64
                                            : is.bits == 8 || is.bits == 16 || is.bits == 32);
    job->shape = wick_shape_images(1, as_stored ? is.samples : 4, is.height, is.width);
    job->pixels = malloc((size_t)wick_shape_count(job->shape));
    if (!job->pixels)
        return wick_fail_allocation();
    if (job->raw && is.photometric == PHOTOMETRIC_PALETTE)
        number_palette(file, is.bits);
    if (as_stored)
        WICK_TRY(read_as_stored(job, &is, file));
    else if (!TIFFReadRGBAImageOriented(file, is.width, is.height, (uint32_t *)job->pixels,
                                        orientation, true))
        return fail_tiff(wick_last_error());
    normalise_alpha(job, is.has_alpha, is.premultiplied || (is.has_alpha && !as_stored));
    return WICK_OK;
}

wick_status wick_tiff_decode(wick_decoding *job)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_handlers);
    wick_set_error("no reason given");
    TIFF *file = TIFFOpen(job->path, "rm");
    if (!file)
        return fail_tiff(wick_last_error());
    const wick_status status = read_page(job, file);
    TIFFClose(file);
    return status;
}
