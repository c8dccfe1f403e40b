#include "data/zip.h"

#include "data/decoder.h"

#include <stdlib.h>
#include <string.h>

#define ZLIB_CONST
#include <zlib.h>

enum { STORED = 0, DEFLATED = 8, MOST_DEFLATE_GAINS = 1032, CHUNK = 1 << 30 };
/* The fixed parts of each record. */
enum { END = 22, LOCATOR = 20, LONG_END = 56, ENTRY = 46, LOCAL = 30 };

#define fail_damaged() wick_fail(WICK_BAD_INPUT, "the zip file is cut short or damaged")

typedef struct {
    const uint8_t *bytes;
    size_t size;
} archive;

static uint64_t number(const uint8_t *bytes, int size)
{
    return wick_read_number(bytes, size, false);
}

/* NULL unless a whole record of that kind is there. */
static const uint8_t *record(archive zip, uint64_t at, const char *magic, uint64_t size)
{
    const bool inside = at <= zip.size && size <= zip.size - at;
    return inside && memcmp(zip.bytes + at, magic, strlen(magic)) == 0 ? zip.bytes + at : NULL;
}

/* Each of the three that overflows 32 bits is in the extra field with the tag 1. */
static void widen(const uint8_t *extra, const uint8_t *end, uint64_t *values)
{
    while (end - extra >= 4 && number(extra, 2) != 1)
        extra += wick_min(4 + (int64_t)number(extra + 2, 2), end - extra);
    for (int i = 0; i < 3 && end - extra >= 12; i++) {
        if (values[i] == UINT32_MAX) {
            values[i] = number(extra + 4, 8);
            extra += 8;
        }
    }
}

/* Moves `at` on to the directory's next entry. */
static wick_status read_entry(archive zip, uint64_t *at, wick_zip_member *member)
{
    const uint8_t *entry = record(zip, *at, "PK\1\2", ENTRY);
    const uint64_t name = entry ? number(entry + 28, 2) : 0;
    const uint64_t extra = entry ? number(entry + 30, 2) : 0;
    if (!entry || !record(zip, *at, "", ENTRY + name + extra))
        return fail_damaged();
    *at += ENTRY + name + extra + number(entry + 32, 2);
    uint64_t values[] = {number(entry + 24, 4), number(entry + 20, 4), number(entry + 42, 4)};
    widen(entry + ENTRY + name, entry + ENTRY + name + extra, values);
    const uint8_t *local = record(zip, values[2], "PK\3\4", LOCAL);
    if (!local)
        return fail_damaged();
    const uint64_t start = values[2] + LOCAL + number(local + 26, 2) + number(local + 28, 2);
    *member = (wick_zip_member){.name = wick_text_format("%.*s", (int)name, entry + ENTRY),
                                .size = values[0],
                                .packed = record(zip, start, "", values[1]),
                                .packed_size = values[1],
                                .method = number(entry + 10, 2),
                                .checksum = number(entry + 16, 4)};
    return member->packed ? WICK_OK : fail_damaged();
}

wick_status wick_zip_each(const uint8_t *bytes, size_t size,
                          wick_status (*visit)(void *context, const wick_zip_member *member),
                          void *context)
{
    const archive zip = {bytes, size};
    const uint8_t *end = NULL;
    for (uint64_t comment = 0; !end && comment <= UINT16_MAX; comment++)
        end = record(zip, size - END - comment, "PK\5\6", END);
    if (!end)
        return fail_damaged();
    const uint8_t *locator = record(zip, (uint64_t)(end - bytes) - LOCATOR, "PK\6\7", LOCATOR);
    const uint8_t *wide = locator ? record(zip, number(locator + 8, 8), "PK\6\6", LONG_END) : NULL;
    uint64_t at = wide ? number(wide + 48, 8) : number(end + 16, 4);
    for (uint64_t left = wide ? number(wide + 32, 8) : number(end + 10, 2); left > 0; left--) {
        wick_zip_member member;
        WICK_TRY(read_entry(zip, &at, &member));
        WICK_TRY(visit(context, &member));
    }
    return WICK_OK;
}

static wick_status inflate_member(const wick_zip_member *member, uint8_t *bytes)
{
    z_stream zlib = {.next_in = member->packed, .next_out = bytes};
    int outcome = inflateInit2(&zlib, -MAX_WBITS);
    while (outcome == Z_OK) {
        zlib.avail_in = (unsigned)wick_min((int64_t)(member->packed_size - zlib.total_in), CHUNK);
        zlib.avail_out = (unsigned)wick_min((int64_t)(member->size - zlib.total_out), CHUNK);
        outcome = inflate(&zlib, Z_NO_FLUSH);
    }
    const bool whole = outcome == Z_STREAM_END && zlib.total_out == member->size;
    inflateEnd(&zlib);
    if (outcome == Z_MEM_ERROR)
        return wick_fail_allocation();
    return whole ? WICK_OK : fail_damaged();
}

wick_status wick_zip_extract(const wick_zip_member *member, uint8_t **bytes)
{
    if (member->method != STORED && member->method != DEFLATED)
        return wick_fail(WICK_BAD_INPUT, "it is compressed by a method other than deflate");
    /* A false size must not cost the memory that it claims. */
    if (member->size > member->packed_size * (member->method == STORED ? 1 : MOST_DEFLATE_GAINS))
        return fail_damaged();
    if (!(*bytes = malloc(member->size + 1)))
        return wick_fail_allocation();
    (*bytes)[member->size] = 0;
    if (member->method == STORED)
        memcpy(*bytes, member->packed, member->size);
    else
        WICK_TRY(inflate_member(member, *bytes));
    return crc32_z(0, *bytes, member->size) == member->checksum ? WICK_OK : fail_damaged();
}
