/* Gathers tensors and metadata, and saves them as a safetensors file. */
#include "io/safetensors.h"

#include <cJSON.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { WIDEST = 8 };

wick_status wick_safetensors_add(wick_safetensors *file, wick_stored_tensor tensor)
{
    /* The list doubles whenever it reaches a power of 2. */
    if ((file->count & (file->count - 1)) == 0) {
        wick_stored_tensor *larger =
            realloc(file->tensors, (2 * (size_t)file->count + 1) * sizeof tensor);
        if (!larger)
            return wick_fail_allocation();
        file->tensors = larger;
    }
    tensor.name = strdup(tensor.name);
    if (!tensor.name)
        return wick_fail_allocation();
    file->tensors[file->count++] = tensor;
    return WICK_OK;
}

wick_status wick_safetensors_annotate(wick_safetensors *file, const char *key, const char *value)
{
    if (!file->metadata)
        file->metadata = cJSON_CreateObject();
    return cJSON_AddStringToObject(file->metadata, key, value) ? WICK_OK : wick_fail_allocation();
}

/* Other readers refuse the whole file over one Latin-1 letter in a comment or a folder's name. */
static void make_utf8(char *text)
{
    while (*text) {
        const int length = wick_utf8_length(text);
        if (length == 0)
            *text = '?';
        text += length;
    }
}

/* As raw text, since cJSON would write a large number with an exponent. */
static bool add_sizes(cJSON *entry, const char *key, const int64_t *sizes, int count)
{
    wick_text list = {"["};
    for (int i = 0; i < count; i++)
        wick_text_append(&list, "%s%" PRId64, i > 0 ? "," : "", sizes[i]);
    wick_text_append(&list, "]");
    return cJSON_AddRawToObject(entry, key, list.text) != NULL;
}

static bool add_entry(cJSON *header, const wick_stored_tensor *tensor, int64_t *offset)
{
    const int64_t span[] = {*offset, *offset + wick_stored_bytes(tensor)};
    *offset = span[1];
    cJSON *entry = cJSON_AddObjectToObject(header, tensor->name);
    return cJSON_AddStringToObject(entry, "dtype", wick_stored_type_name(tensor->type)) &&
           add_sizes(entry, "shape", tensor->sizes, tensor->rank) &&
           add_sizes(entry, "data_offsets", span, 2);
}

/* NULL if the host is out of memory. Here and in the data, the widest types go first, which keeps
 * every tensor aligned with no padding. */
static char *print_header(const wick_safetensors *file)
{
    cJSON *header = cJSON_CreateObject();
    /* Not cJSON_AddItemReferenceToObject, which leaks if it cannot copy the key. */
    bool ok =
        header && (!file->metadata ||
                   cJSON_AddItemToObjectCS(header, "__metadata__",
                                           cJSON_CreateObjectReference(file->metadata->child)));
    int64_t offset = 0;
    for (int width = WIDEST; width > 0; width /= 2)
        for (int i = 0; ok && i < file->count; i++)
            if (wick_stored_type_bytes(file->tensors[i].type) == width)
                ok = add_entry(header, &file->tensors[i], &offset);
    char *text = ok ? cJSON_PrintUnformatted(header) : NULL;
    cJSON_Delete(header);
    return text;
}

static wick_status write_header(char *text, wick_file *output)
{
    make_utf8(text);
    const size_t length = strlen(text);
    const uint64_t padded = (uint64_t)wick_round_up((int64_t)length, WIDEST);
    if (padded > WICK_MAX_HEADER_BYTES)
        return wick_fail(WICK_BAD_INPUT, "cannot write %s: its names and metadata exceed %s",
                         output->path, wick_text_bytes(WICK_MAX_HEADER_BYTES).text);
    WICK_TRY(wick_file_append(output, &padded, sizeof padded));
    WICK_TRY(wick_file_append(output, text, length));
    return wick_file_append(output, "        ", padded - length);
}

static wick_status write_tensor(const wick_stored_tensor *tensor, wick_tensor_source *source,
                                void *context, wick_file *output)
{
    const int64_t end = output->size + wick_stored_bytes(tensor);
    if (tensor->data)
        WICK_TRY(wick_file_append(output, tensor->data, (size_t)wick_stored_bytes(tensor)));
    else if (source)
        WICK_TRY(source(context, tensor, output));
    if (output->size != end)
        return wick_fail(WICK_FAILED, "cannot write %s: the values of %s do not fit its shape",
                         output->path, tensor->name);
    return WICK_OK;
}

wick_status wick_safetensors_save(const wick_safetensors *file, const char *path,
                                  wick_tensor_source *source, void *context)
{
    wick_file output;
    WICK_TRY(wick_file_begin(path, &output));
    char *header = print_header(file);
    wick_status status = header ? write_header(header, &output) : wick_fail_allocation();
    cJSON_free(header);
    for (int width = WIDEST; width > 0; width /= 2)
        for (int i = 0; status == WICK_OK && i < file->count; i++)
            if (wick_stored_type_bytes(file->tensors[i].type) == width)
                status = write_tensor(&file->tensors[i], source, context, &output);
    return wick_file_finish(&output, status);
}
