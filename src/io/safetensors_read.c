/* Opens a safetensors file, trusting nothing that its header says. */
#include "io/json.h"
#include "io/safetensors.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* JSON's numbers are doubles, which hold every whole number up to here. */
#define LARGEST_SIZE 0x1p53

/* Returns how many there are, or -1 unless the list holds at most `most` whole numbers. */
static int read_sizes(const cJSON *entry, const char *key, int most, int64_t *sizes)
{
    const cJSON *list = cJSON_GetObjectItemCaseSensitive(entry, key);
    if (!cJSON_IsArray(list))
        return -1;
    int count = 0;
    for (const cJSON *item = list->child; item; item = item->next) {
        const double size = cJSON_GetNumberValue(item);
        if (count == most || !(size >= 0 && size <= LARGEST_SIZE) || size != floor(size))
            return -1;
        sizes[count++] = (int64_t)size;
    }
    return count;
}

static wick_status read_type(const cJSON *entry, wick_stored_type *type)
{
    const char *name = cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(entry, "dtype"));
    for (*type = 0; name && *type < WICK_STORED_TYPE_COUNT; ++*type)
        if (strcmp(name, wick_stored_type_name(*type)) == 0)
            return WICK_OK;
    return wick_fail(WICK_BAD_INPUT,
                     "the dtype of %s is %s; expected F32, F16, BF16, F64, I64, I32 or U8",
                     entry->string, name ? name : "missing");
}

static wick_status read_tensor(const cJSON *entry, const char *data, int64_t data_bytes,
                               wick_stored_tensor *tensor)
{
    const char *name = entry->string;
    WICK_TRY(read_type(entry, &tensor->type));
    tensor->rank = read_sizes(entry, "shape", WICK_MAX_RANK, tensor->sizes);
    if (tensor->rank < 0)
        return wick_fail(WICK_BAD_INPUT, "the shape of %s must list up to %d whole numbers", name,
                         WICK_MAX_RANK);
    double count = 1;
    for (int i = 0; i < tensor->rank; i++)
        count *= (double)wick_max(tensor->sizes[i], 1);
    if (count > (double)WICK_MAX_ELEMENTS)
        return wick_fail(WICK_BAD_INPUT, "%s claims to be %s; the limit is 2^44 values", name,
                         wick_stored_shape(tensor).text);
    int64_t span[2] = {0};
    if (read_sizes(entry, "data_offsets", 2, span) != 2 ||
        span[1] - span[0] != wick_stored_bytes(tensor))
        return wick_fail(WICK_BAD_INPUT, "the data_offsets of %s do not fit %s values of %s", name,
                         wick_stored_shape(tensor).text, wick_stored_type_name(tensor->type));
    if (span[1] > data_bytes)
        return wick_fail(WICK_BAD_INPUT, "the file is cut short: %s needs %" PRId64 " more bytes",
                         name, span[1] - data_bytes);
    tensor->name = name;
    tensor->data = data + span[0];
    return WICK_OK;
}

static wick_status read_metadata(wick_safetensors *file, const cJSON *entry)
{
    if (cJSON_IsNull(entry))
        return WICK_OK;
    if (!cJSON_IsObject(entry))
        return wick_fail(WICK_BAD_INPUT, "__metadata__ must be an object");
    for (const cJSON *item = entry->child; item; item = item->next) {
        if (!cJSON_IsString(item))
            return wick_fail(WICK_BAD_INPUT, "the metadata \"%s\" must be text", item->string);
        WICK_TRY(wick_safetensors_annotate(file, item->string, item->valuestring));
    }
    return WICK_OK;
}

static wick_status read_entries(wick_safetensors *file, const cJSON *header, const char *data,
                                int64_t data_bytes)
{
    for (const cJSON *entry = header->child; entry; entry = entry->next) {
        wick_stored_tensor tensor = {0};
        if (strcmp(entry->string, "__metadata__") == 0) {
            WICK_TRY(read_metadata(file, entry));
        } else {
            WICK_TRY(read_tensor(entry, data, data_bytes, &tensor));
            WICK_TRY(wick_safetensors_add(file, tensor));
        }
    }
    return WICK_OK;
}

/* An empty tensor comes before the one that starts where it does. */
static int by_place(const void *first, const void *second)
{
    const wick_stored_tensor *a = first;
    const wick_stored_tensor *b = second;
    if (a->data != b->data)
        return a->data < b->data ? -1 : 1;
    return (wick_stored_count(a) > 0) - (wick_stored_count(b) > 0);
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const wick_stored_tensor *)a)->name, ((const wick_stored_tensor *)b)->name);
}

static void sort(wick_safetensors *file, int (*order)(const void *, const void *))
{
    if (file->count > 0)
        qsort(file->tensors, (size_t)file->count, sizeof *file->tensors, order);
}

/* The format has no room for hidden bytes: the tensors cover the data exactly once. */
static wick_status check_layout(wick_safetensors *file, const char *data)
{
    sort(file, by_place);
    for (int i = 0; i < file->count; i++) {
        if (file->tensors[i].data != data)
            return wick_fail(WICK_BAD_INPUT, "%s overlaps another tensor, or leaves a gap",
                             file->tensors[i].name);
        data += wick_stored_bytes(&file->tensors[i]);
    }
    if (data != file->mapping.bytes + file->mapping.size)
        return wick_fail(WICK_BAD_INPUT, "there are stray bytes after the last tensor");
    sort(file, by_name);
    for (int i = 1; i < file->count; i++)
        if (by_name(&file->tensors[i - 1], &file->tensors[i]) == 0)
            return wick_fail(WICK_BAD_INPUT, "two tensors are named %s", file->tensors[i].name);
    return WICK_OK;
}

static wick_status read_header(wick_safetensors *file)
{
    uint64_t length = 0;
    if (file->mapping.size < sizeof length)
        return wick_fail(WICK_BAD_INPUT, "too short to be a safetensors file");
    memcpy(&length, file->mapping.bytes, sizeof length);
    const char *text = file->mapping.bytes + sizeof length;
    const size_t room = file->mapping.size - sizeof length;
    if (memcmp(file->mapping.bytes, "PK\3\4", 4) == 0)
        return wick_fail(WICK_BAD_INPUT, "this is a zip file, as torch.save writes; use "
                                         "safetensors.torch.save_file instead");
    if (room > 0 && *text != '{')
        return wick_fail(WICK_BAD_INPUT, "this is not a safetensors file");
    if (length > WICK_MAX_HEADER_BYTES)
        return wick_fail(WICK_BAD_INPUT, "its header claims %" PRIu64 " bytes; the limit is %s",
                         length, wick_text_bytes(WICK_MAX_HEADER_BYTES).text);
    if (length > room)
        return wick_fail(WICK_BAD_INPUT, "the file is cut short within its header");

    const char *data = text + length;
    cJSON *header = NULL;
    WICK_TRY(wick_json_parse_bytes(text, length, &header));
    const wick_status status = header ? read_entries(file, header, data, (int64_t)(room - length))
                                      : wick_fail(WICK_BAD_INPUT, "its header is not valid JSON");
    cJSON_Delete(header);
    return status == WICK_OK ? check_layout(file, data) : status;
}

wick_status wick_safetensors_open(const char *path, wick_safetensors *file)
{
    *file = (wick_safetensors){.path = strdup(path)};
    if (!file->path)
        return wick_fail_allocation();
    wick_status status = wick_file_map(path, &file->mapping);
    if (status == WICK_OK)
        status = read_header(file);
    if (status != WICK_OK) {
        wick_set_error("%s: %s", path, wick_last_error());
        wick_safetensors_close(file);
    }
    return status;
}

void wick_safetensors_close(wick_safetensors *file)
{
    for (int i = 0; i < file->count; i++)
        free((char *)file->tensors[i].name);
    free(file->tensors);
    free(file->path);
    cJSON_Delete(file->metadata);
    wick_file_unmap(file->mapping);
    *file = (wick_safetensors){0};
}

const wick_stored_tensor *wick_safetensors_find(const wick_safetensors *file, const char *name)
{
    const wick_stored_tensor key = {.name = name};
    return file->count ? bsearch(&key, file->tensors, (size_t)file->count, sizeof key, by_name)
                       : NULL;
}

wick_status wick_safetensors_require(const wick_safetensors *file, const char *name,
                                     const wick_stored_tensor **tensor)
{
    *tensor = wick_safetensors_find(file, name);
    if (*tensor)
        return WICK_OK;
    wick_text others = {""};
    for (int i = 0; i < file->count && i < 4; i++)
        wick_text_append(&others, "%s\"%s\"", i ? ", " : "; it has ", file->tensors[i].name);
    return wick_fail(WICK_BAD_INPUT, "%s has no tensor \"%s\"%s%s", file->path, name, others.text,
                     file->count > 4 ? " and more" : "");
}

const char *wick_safetensors_metadata(const wick_safetensors *file, const char *key)
{
    return cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(file->metadata, key));
}
