/* Decodes IDX files that are in memory. */
#include "data/idx.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define ZLIB_CONST
#include <zlib.h>

enum { UNSIGNED_BYTES = 0x08, MOST_DEFLATE_GAINS = 1032, CHUNK = 1 << 30 };

typedef struct {
    wick_idx_file file; /* what zlib has not been given yet */
    bool gzipped;
    z_stream zlib;
    int outcome; /* zlib's latest */
} reader;

/* Returns how many bytes there were. A gzip file may be several joined together. */
static int64_t take(reader *from, uint8_t *to, int64_t wanted)
{
    wick_idx_file *file = &from->file;
    if (!from->gzipped) {
        const size_t size = (size_t)wick_min(wanted, (int64_t)file->size);
        memcpy(to, file->bytes, size);
        file->bytes += size;
        file->size -= size;
        return (int64_t)size;
    }
    z_stream *zlib = &from->zlib;
    zlib->next_out = to;
    while (zlib->next_out < to + wanted) {
        if (from->outcome == Z_STREAM_END && file->size > 0 && file->bytes[0] == 0x1f)
            from->outcome = inflateReset(zlib);
        if (from->outcome != Z_OK)
            break;
        zlib->next_in = (const uint8_t *)file->bytes;
        zlib->avail_in = (unsigned)wick_min((int64_t)file->size, CHUNK);
        zlib->avail_out = (unsigned)wick_min(to + wanted - zlib->next_out, CHUNK);
        from->outcome = inflate(zlib, Z_NO_FLUSH);
        file->size -= (size_t)((const char *)zlib->next_in - file->bytes);
        file->bytes = (const char *)zlib->next_in;
    }
    const int64_t taken = zlib->next_out - to;
    zlib->next_out = NULL;
    return taken;
}

/* Labels have rank 1. Images have rank 3, or 4 with their channels last. */
static wick_status read_header(reader *from, bool images, wick_shape *shape)
{
    const char *name = from->file.name;
    uint8_t header[20] = {0};
    if (take(from, header, 4) < 4 || header[0] || header[1])
        return wick_fail(WICK_BAD_INPUT, "%s is not an IDX file", name);
    const int64_t rank = header[3];
    if (header[2] != UNSIGNED_BYTES)
        return wick_fail(WICK_BAD_INPUT,
                         "%s holds values of IDX type 0x%02x; Wick reads only unsigned bytes", name,
                         header[2]);
    if (images ? rank != 3 && rank != 4 : rank != 1)
        return wick_fail(WICK_BAD_INPUT, "%s has %d dimensions, but %s", name, header[3],
                         images ? "images have 3 or 4" : "labels have 1");
    if (take(from, header + 4, 4 * rank) < 4 * rank)
        return wick_fail(WICK_BAD_INPUT, "%s is cut short, inside its header", name);
    int64_t sizes[4] = {1, 1, 1, 1};
    for (int64_t i = 0; i < rank; i++) {
        const uint8_t *size = header + 4 + 4 * i;
        sizes[i] = (int64_t)size[0] << 24 | size[1] << 16 | size[2] << 8 | size[3];
    }
    *shape = wick_shape_images(sizes[0], sizes[3], sizes[1], sizes[2]);
    return wick_check_stored_shape(name, *shape);
}

static wick_status read_values(reader *from, wick_shape shape, int64_t most, uint8_t **values)
{
    const char *name = from->file.name;
    const int64_t bytes = wick_shape_count(shape);
    bool whole = false;
    uint8_t extra = 0;
    /* A false header must not cost the memory that it claims. */
    if (bytes <= most) {
        *values = malloc((size_t)bytes);
        if (!*values)
            return wick_fail_allocation();
        whole = take(from, *values, bytes) == bytes;
    }
    if (whole && take(from, &extra, 1) > 0)
        return wick_fail(WICK_BAD_INPUT,
                         "%s holds more than the %" PRId64 " samples that its header claims", name,
                         shape.n);
    if (from->outcome == Z_MEM_ERROR)
        return wick_fail_allocation();
    if (from->outcome == Z_DATA_ERROR)
        return wick_fail(WICK_BAD_INPUT, "%s is damaged: %s", name, from->zlib.msg);
    if (!whole || (from->gzipped && from->outcome != Z_STREAM_END))
        return wick_fail(WICK_BAD_INPUT,
                         "%s is cut short: its header claims %" PRId64 " samples, in %s", name,
                         shape.n, wick_text_bytes(bytes).text);
    return WICK_OK;
}

static wick_status decode(wick_idx_file file, bool images, wick_shape *shape, uint8_t **values)
{
    reader from = {.file = file, .gzipped = file.size >= 2 && !memcmp(file.bytes, "\x1f\x8b", 2)};
    if (from.gzipped && inflateInit2(&from.zlib, 16 + MAX_WBITS) != Z_OK)
        return wick_fail_allocation();
    const int64_t most = (int64_t)file.size * (from.gzipped ? MOST_DEFLATE_GAINS : 1);
    wick_status status = read_header(&from, images, shape);
    if (status == WICK_OK)
        status = read_values(&from, *shape, most, values);
    if (from.gzipped)
        inflateEnd(&from.zlib);
    return status;
}

static wick_status widen_labels(const uint8_t *bytes, wick_split *split)
{
    split->labels = malloc((size_t)split->shape.n * sizeof *split->labels);
    if (!split->labels)
        return wick_fail_allocation();
    for (int64_t i = 0; i < split->shape.n; i++)
        split->labels[i] = bytes[i];
    return WICK_OK;
}

wick_status wick_idx_decode(wick_idx_file images, wick_idx_file labels, wick_split *split)
{
    WICK_TRY(decode(images, true, &split->shape, &split->images));
    wick_shape shape = {0};
    uint8_t *bytes = NULL;
    wick_status status = decode(labels, false, &shape, &bytes);
    if (status == WICK_OK && shape.n != split->shape.n)
        status =
            wick_fail(WICK_BAD_INPUT, "%s has %" PRId64 " images, but %s has %" PRId64 " labels",
                      images.name, split->shape.n, labels.name, shape.n);
    if (status == WICK_OK)
        status = widen_labels(bytes, split);
    free(bytes);
    return status;
}
