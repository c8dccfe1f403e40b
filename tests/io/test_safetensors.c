/* The safetensors format: round trips, and files that lie. */
#include "support/check.h"
#include "support/workdir.h"

#include "io/safetensors.h"
#include "tensor/random.h"

#include <stdlib.h>
#include <string.h>

/* Each holds 1 and 2, and is named for its type. */
static void save_every_type(const char *path)
{
    const void *const data[WICK_STORED_TYPE_COUNT] = {
        (float[]){1, 2},
        (uint16_t[]){0x3c00, 0x4000},
        (uint16_t[]){0x3f80, 0x4000},
        (double[]){1, 2},
        (int64_t[]){1, 2},
        (int32_t[]){1, 2},
        (uint8_t[]){1, 2},
    };
    wick_safetensors file = {0};
    for (wick_stored_type type = 0; type < WICK_STORED_TYPE_COUNT; type++)
        assert_ok(wick_safetensors_add(
            &file, (wick_stored_tensor){wick_stored_type_name(type), type, 2, {1, 2}, data[type]}));
    assert_ok(wick_safetensors_add(&file, (wick_stored_tensor){"empty", WICK_STORED_F32, 1, {0}}));
    assert_ok(wick_safetensors_annotate(&file, "note", "\"caf\xc3\xa9\"\n\xe9 \xed\xa0\x80"));
    assert_ok(wick_safetensors_save(&file, path, NULL, NULL));
    wick_safetensors_close(&file);
}

static void every_type_comes_back_aligned(void **state)
{
    save_every_type("all");
    wick_safetensors file;
    assert_ok(wick_safetensors_open("all", &file));
    assert_int_equal(file.count, WICK_STORED_TYPE_COUNT + 1);
    assert_string_equal(wick_safetensors_metadata(&file, "note"), "\"caf\xc3\xa9\"\n? ???");
    for (wick_stored_type type = 0; type < WICK_STORED_TYPE_COUNT; type++) {
        const wick_stored_tensor *tensor = NULL;
        assert_ok(wick_safetensors_require(&file, wick_stored_type_name(type), &tensor));
        assert_string_equal(wick_stored_shape(tensor).text, "1x2");
        assert_int_equal((intptr_t)tensor->data % wick_stored_type_bytes(type), 0);
        float values[2];
        wick_stored_floats(tensor, values);
        assert_true(values[0] == 1 && values[1] == 2);
    }
    assert_null(wick_safetensors_find(&file, "F8"));
    wick_safetensors_close(&file);
}

static wick_status supply_four_bytes(void *context, const wick_stored_tensor *tensor,
                                     wick_file *output)
{
    return wick_file_append(output, "abcd", 4);
}

static void a_source_must_fill_its_tensor(void **state)
{
    wick_safetensors file = {0};
    assert_ok(wick_safetensors_add(&file, (wick_stored_tensor){"a", WICK_STORED_U8, 1, {4}}));
    assert_ok(wick_safetensors_save(&file, "streamed", supply_four_bytes, NULL));
    assert_ok(wick_safetensors_add(&file, (wick_stored_tensor){"b", WICK_STORED_U8, 1, {5}}));
    assert_fails(wick_safetensors_save(&file, "streamed", supply_four_bytes, NULL), WICK_FAILED,
                 "values of b");
    wick_safetensors_close(&file);
    assert_ok(wick_safetensors_open("streamed", &file));
    assert_int_equal(file.count, 1);
    assert_memory_equal(file.tensors[0].data, "abcd", 4);
    wick_safetensors_close(&file);
}

/* Reads every value too, so that a sanitizer sees any that lies outside the file. */
static wick_status open_bytes(const void *bytes, size_t size)
{
    FILE *stream = fopen("given", "wb");
    assert_int_equal(fwrite(bytes, 1, size, stream), size);
    fclose(stream);
    wick_safetensors file;
    const wick_status status = wick_safetensors_open("given", &file);
    for (int i = 0; i < file.count; i++)
        wick_stored_is_finite(&file.tensors[i]);
    wick_safetensors_close(&file);
    return status;
}

/* With eight bytes of data. */
static wick_status open_header(const char *header)
{
    char bytes[512] = {0};
    const uint64_t length = strlen(header);
    memcpy(bytes, &length, 8);
    memcpy(bytes + 8, header, length + 1);
    return open_bytes(bytes, 16 + length);
}

#define ENTRY(name, type, shape, span)                                                             \
    "\"" name "\":{\"dtype\":\"" type "\",\"shape\":[" shape "],\"data_offsets\":[" span "]}"

static void false_headers_are_refused(void **state)
{
    static const char *const cases[][2] = {
        {"[]", "not a safetensors file"},
        {"{\"a\"", "not valid JSON"},
        {"{} x", "not valid JSON"},
        {"{}", "stray bytes"},
        {"{\"a\":1}", "dtype of a is missing"},
        {"{\"__metadata__\":{\"k\":1}}", "\"k\" must be text"},
        {"{" ENTRY("a", "F8_E4M3", "8", "0,8") "}", "dtype of a is F8_E4M3"},
        {"{" ENTRY("a", "F32", "-2", "0,8") "}", "shape of a"},
        {"{" ENTRY("a", "F32", "2.5", "0,8") "}", "shape of a"},
        {"{" ENTRY("a", "U8", "8,1,1,1,1,1,1,1,1", "0,8") "}", "shape of a"},
        {"{" ENTRY("a", "U8", "4294967296,4294967296,0", "0,0") "}", "the limit is"},
        {"{" ENTRY("a", "F32", "3", "0,8") "}", "data_offsets of a"},
        {"{" ENTRY("a", "F32", "2", "8,0") "}", "data_offsets of a"},
        {"{" ENTRY("a", "F32", "3", "0,12") "}", "cut short: a needs 4 more bytes"},
        {"{" ENTRY("a", "F32", "1", "4,8") "}", "leaves a gap"},
        {"{" ENTRY("a", "F32", "2", "0,8") "," ENTRY("b", "F32", "1", "4,8") "}", "b overlaps"},
        {"{" ENTRY("a", "F32", "1", "0,4") "," ENTRY("a", "F32", "1", "4,8") "}", "named a"},
    };
    assert_ok(open_header("{" ENTRY("a", "F64", "", "0,8") "}  "));
    for (int i = 0; i < WICK_LENGTH(cases); i++)
        assert_fails(open_header(cases[i][0]), WICK_BAD_INPUT, cases[i][1]);
    assert_fails(open_bytes("\0\0\0\0\0\0\0\x10{}", 10), WICK_BAD_INPUT, "the limit is 32");
    assert_fails(open_bytes("PK\3\4 and so on", 14), WICK_BAD_INPUT, "torch.save");
}

/* Repeats the piece within a list. */
static void assert_json(const char *piece, size_t count, const char *words)
{
    const size_t step = strlen(piece);
    const uint64_t length = 8 + step * count;
    char *bytes = malloc(8 + length);
    assert_non_null(bytes);
    memcpy(bytes, &length, 8);
    for (size_t i = 0; i < length; i++)
        bytes[8 + i] = *(i < 8 ? &"{\"a\":  ["[i] : &piece[(i - 8) % step]);
    assert_fails(open_bytes(bytes, 8 + length), WICK_BAD_INPUT, words);
    free(bytes);
}

static void json_has_limits(void **state)
{
    assert_json("[", 62, "not valid JSON");
    assert_json("[", 63, "64 deep");
    assert_json("\"\\\"[\",", 100, "not valid JSON");
    assert_json("0,", 1 << 21, "2097152 values");
}

static void damage_is_never_worse_than_bad_input(void **state)
{
    save_every_type("all");
    char *bytes = NULL;
    size_t size = 0;
    assert_ok(wick_file_read("all", 1 << 16, &bytes, &size));
    for (size_t i = 0; i < size; i++) {
        assert_fails(open_bytes(bytes, i), WICK_BAD_INPUT, "given: ");
        const char original = bytes[i];
        bytes[i] = (char)(original ^ 1 << wick_random_bits(1, i) % 8);
        const wick_status status = open_bytes(bytes, size);
        assert_true(status == WICK_OK || status == WICK_BAD_INPUT);
        bytes[i] = original;
    }
    free(bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_type_comes_back_aligned),
        cmocka_unit_test(a_source_must_fill_its_tensor),
        cmocka_unit_test(false_headers_are_refused),
        cmocka_unit_test(json_has_limits),
        cmocka_unit_test(damage_is_never_worse_than_bad_input),
    };
    return cmocka_run_group_tests(tests, enter_workdir, leave_workdir);
}
