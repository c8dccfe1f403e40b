#include "io/json.h"

#include "io/file.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

wick_status wick_json_parse_bytes(const char *text, size_t length, cJSON **json)
{
    const char *end = text;
    errno = 0;
    *json = cJSON_ParseWithLengthOpts(text, length, &end, false);
    if (!*json)
        return errno == ENOMEM ? wick_fail_allocation() : WICK_OK;
    while (end < text + length && *end && strchr(" \t\r\n", *end))
        end++;
    if (end < text + length) {
        cJSON_Delete(*json);
        *json = NULL;
    }
    return WICK_OK;
}

wick_status wick_json_parse(const char *text, cJSON **json)
{
    *json = NULL;
    return text ? wick_json_parse_bytes(text, strlen(text), json) : WICK_OK;
}

wick_status wick_json_read(const char *path, size_t limit, cJSON **json)
{
    char *text = NULL;
    size_t size = 0;
    *json = NULL;
    wick_status status = wick_file_read(path, limit, &text, &size);
    if (status == WICK_OK)
        status = wick_json_parse_bytes(text, size, json);
    free(text);
    return status == WICK_NO_MEMORY ? status : WICK_OK;
}
