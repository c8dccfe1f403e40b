/* Finds and owns a model, and appends its layers to a graph. */
#include "io/embedded.h"
#include "io/file.h"
#include "io/model_syntax.h"
#include "ops/loss.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#define FOLDER "models/"
#define EXTENSION ".wick"
#define DEFAULT_EPS 1e-5 /* of a batch norm */

struct wick_model_memory {
    struct wick_model_memory *next;
    max_align_t contents[];
};

void *wick_model_allocate(wick_model *model, const void *contents, size_t bytes)
{
    struct wick_model_memory *memory = calloc(1, sizeof *memory + bytes);
    if (!memory)
        return NULL;
    memory->next = model->memory;
    model->memory = memory;
    return contents ? memcpy(memory->contents, contents, bytes) : memory->contents;
}

char *wick_model_copy(wick_model *model, const char *text)
{
    return wick_model_allocate(model, text, strlen(text) + 1);
}

void wick_model_free(wick_model *model)
{
    while (model && model->memory) {
        struct wick_model_memory *first = model->memory;
        model->memory = first->next;
        free(first);
    }
    free(model);
}

wick_status wick_model_add_scales(wick_model *model)
{
    model->scales = wick_model_allocate(model, NULL, 2 * (size_t)model->classes * sizeof(float));
    return model->scales ? WICK_OK : wick_fail_allocation();
}

void wick_model_locate_error(const wick_model *model, int line, int used_at)
{
    wick_set_error("%s:%d: %s%s", model->source, line, wick_last_error(),
                   used_at ? wick_text_format(" (in the block used on line %d)", used_at).text
                           : "");
}

/* "vgg11" for "models/vgg11.wick". */
static wick_text short_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    wick_text name = wick_text_format("%s", slash ? slash + 1 : path);
    char *dot = strrchr(name.text, '.');
    if (dot && strcasecmp(dot, EXTENSION) == 0)
        *dot = '\0';
    return name;
}

static wick_status fill(wick_model *model, const char *source, const char *text)
{
    model->source = wick_model_copy(model, source);
    model->name = wick_model_copy(model, short_name(source).text);
    model->text = wick_model_copy(model, text);
    if (!model->source || !model->name || !model->text)
        return wick_fail_allocation();
    model->recipe = wick_recipe_default();
    wick_script script;
    WICK_TRY(wick_script_parse(model, &script));
    return wick_script_expand(&script, model);
}

wick_status wick_model_parse(const char *source, const char *text, wick_model **model)
{
    *model = calloc(1, sizeof **model);
    const wick_status status = *model ? fill(*model, source, text) : wick_fail_allocation();
    if (status != WICK_OK) {
        wick_model_free(*model);
        *model = NULL;
    }
    return status;
}

wick_text wick_shipped_model(int index)
{
    for (const wick_embedded_file *file = wick_embedded_files; file->path; file++)
        if (strncmp(file->path, FOLDER, strlen(FOLDER)) == 0 && index-- == 0)
            return short_name(file->path);
    return (wick_text){""};
}

wick_status wick_model_shipped(const char *name, wick_model **model)
{
    /* timm's and torchvision's names. Their others differ only by _ for -, as vgg16_bn does. */
    static const char *const aliases[][2] = {{"mobilenetv2_100", "mobilenet-v2"},
                                             {"mobilenetv3_small_100", "mobilenet-v3-small"},
                                             {"mobilenetv3_large_100", "mobilenet-v3-large"},
                                             {"resnext50_32x4d", "resnext50"},
                                             {"squeezenet1_1", "squeezenet"}};
    for (int i = 0; i < WICK_LENGTH(aliases); i++)
        name = strcmp(name, aliases[i][0]) == 0 ? aliases[i][1] : name;
    wick_text wanted = wick_text_format("%s", name);
    for (char *mark = strchr(wanted.text, '_'); mark; mark = strchr(mark, '_'))
        *mark = '-';
    wick_text names[64];
    const char *list[WICK_LENGTH(names)];
    int count = 0;
    for (; count < WICK_LENGTH(names) && *(names[count] = wick_shipped_model(count)).text;
         count++) {
        list[count] = names[count].text;
        const wick_text path = wick_text_format(FOLDER "%s" EXTENSION, list[count]);
        const wick_embedded_file *file = wick_embedded_find(path.text);
        if (file && strcasecmp(wanted.text, list[count]) == 0) {
            WICK_TRY(wick_model_parse(file->path, file->bytes, model));
            (*model)->shipped = true;
            return WICK_OK;
        }
    }
    *model = NULL;
    return wick_fail(WICK_BAD_INPUT, "no shipped model is named \"%s\"%s", name,
                     wick_text_suggest(short_name(name).text, list, count).text);
}

wick_status wick_model_load(const char *path_or_name, wick_model **model)
{
    *model = NULL;
    /* A folder that shares a model's name is likely a run's, and must not hide the model. */
    struct stat found;
    const bool is_file = stat(path_or_name, &found) == 0 && !S_ISDIR(found.st_mode);
    if (!is_file && !strpbrk(path_or_name, "/."))
        return wick_model_shipped(path_or_name, model);
    char *text = NULL;
    size_t size = 0;
    WICK_TRY(wick_file_read(path_or_name, WICK_MAX_MODEL_BYTES, &text, &size));
    const wick_status status =
        strlen(text) == size
            ? wick_model_parse(path_or_name, text, model)
            : wick_fail(WICK_BAD_INPUT,
                        "%s:1: a model file is UTF-8 text, but this is binary or UTF-16",
                        path_or_name);
    free(text);
    return status;
}

static bool is_batchnorm(const wick_model_layer *layer)
{
    return strncmp(layer->description, "batchnorm", strlen("batchnorm")) == 0;
}

static wick_text describe(const wick_model *model, const wick_model_layer *layer)
{
    const bool new_eps = model->batchnorm_eps > 0 && is_batchnorm(layer);
    wick_text words = wick_text_format("%s", layer->description);
    char *rest = words.text;
    wick_text description = wick_text_format("%s", strsep(&rest, " "));
    while (rest) {
        char *value = strsep(&rest, " ");
        const char *key = strsep(&value, "=");
        if (!new_eps || strcasecmp(key, "eps") != 0)
            wick_text_append(&description, " %s=%s", key,
                             wick_model_evaluate(value ? value : "", model->classes).text);
    }
    if (new_eps)
        wick_text_append(&description, " eps=%.9g", model->batchnorm_eps);
    return description;
}

bool wick_model_has_other_eps(const wick_model *model, double eps)
{
    for (int i = 1; i < model->layer_count; i++) {
        wick_text description = describe(model, &model->layers[i]);
        char *option = strcasestr(description.text, " eps=");
        double own = DEFAULT_EPS;
        if (option) {
            option += strlen(" eps=");
            wick_parse_real(strsep(&option, " "), &own);
        }
        if (is_batchnorm(&model->layers[i]) && (float)own != (float)eps)
            return true;
    }
    return false;
}

static void check_logits(const wick_model *model, wick_graph *graph, wick_shape input,
                         const wick_tensor *logits)
{
    const char *name = model->layers[model->layer_count - 1].name;
    const wick_shape shape = logits->buffer.shape;
    const bool segments = wick_target_of(model).has_masks;
    if (segments && (shape.rank != 4 || shape.h != input.h || shape.w != input.w))
        wick_graph_fail(graph,
                        "to segment, the last layer must give logits for each of the %" PRId64
                        "x%" PRId64 " pixels, as unet's does, but %s gives %" PRId64 "x%" PRId64,
                        input.h, input.w, name, shape.h, shape.w);
    else if (segments && model->classes > WICK_IGNORED)
        wick_graph_fail(graph, "a mask has at most %d classes", WICK_IGNORED);
    else if (!segments && shape.rank != 2)
        wick_graph_fail(
            graph,
            "the last layer must give the logits, but %s gives %" PRId64 "x%" PRId64 "x%" PRId64
            " images; end with flatten, then linear out=classes, or give --task segment",
            name, shape.c, shape.h, shape.w);
    else if (shape.c != model->classes)
        wick_graph_fail(graph,
                        "the last layer must give one logit for each of the %" PRId64
                        " classes, but %s gives %" PRId64 "; write out=classes",
                        model->classes, name, shape.c);
}

/* Takes the next pattern off a list, or returns false. */
static bool next_pattern(const char **list, wick_text *pattern)
{
    *list += strspn(*list, ", ");
    const int length = (int)strcspn(*list, ", ");
    *pattern = wick_text_format("%.*s", length, *list);
    *list += length;
    return length > 0;
}

/* Whether the list names the layer, or a block that it is in. */
static bool is_listed(const char *list, const char *layer)
{
    for (wick_text pattern; next_pattern(&list, &pattern);)
        if (wick_pattern_matches(pattern.text, layer))
            return true;
    return false;
}

static wick_status check_frozen(const wick_model *model, wick_graph *graph)
{
    const char **names =
        wick_graph_allocate(graph, NULL, (size_t)model->layer_count * sizeof(char *));
    const char *list = model->recipe.freeze;
    for (wick_text pattern; names && next_pattern(&list, &pattern);) {
        bool found = false;
        for (int i = 1; i < model->layer_count; i++) {
            names[i - 1] = model->layers[i].name;
            found |= is_listed(pattern.text, names[i - 1]);
        }
        if (!found)
            wick_graph_fail(graph, "%s has no layer \"%s\" to freeze%s", model->name, pattern.text,
                            wick_text_suggest(pattern.text, names, model->layer_count - 1).text);
    }
    return wick_graph_status(graph);
}

/* A frozen batch norm also keeps its running statistics, but dropout goes on. */
static wick_tensor *add_layer(const wick_model *model, const wick_model_layer *layer,
                              wick_graph *graph, wick_tensor *const *inputs)
{
    const bool frozen = is_listed(model->recipe.freeze, layer->name);
    const wick_mode mode = graph->mode;
    const int first = graph->tensor_count;
    if (frozen && is_batchnorm(layer))
        graph->mode = WICK_INFERENCE;
    wick_tensor *output =
        wick_join(graph, layer->name, describe(model, layer).text, inputs, layer->input_count);
    graph->mode = mode;
    for (int i = first; frozen && i < graph->tensor_count; i++)
        graph->tensors[i]->needs_gradient = false;
    return output;
}

wick_status wick_model_build(const wick_model *model, wick_graph *graph, wick_tensor *input,
                             wick_tensor **logits)
{
    *logits = NULL;
    WICK_TRY(check_frozen(model, graph));
    graph->init = model->recipe.init;
    wick_tensor **outputs =
        wick_graph_allocate(graph, NULL, (size_t)model->layer_count * sizeof(wick_tensor *));
    if (!outputs)
        return wick_graph_status(graph);
    outputs[0] = input;
    for (int i = 1; i < model->layer_count; i++) {
        const wick_model_layer *layer = &model->layers[i];
        wick_tensor *inputs[WICK_MAX_LINE / 2]; /* each takes a letter and a comma at least */
        for (int k = 0; k < layer->input_count; k++)
            inputs[k] = outputs[layer->inputs[k]];
        outputs[i] = add_layer(model, layer, graph, inputs);
        if (outputs[i] && i + 1 == model->layer_count)
            check_logits(model, graph, input->buffer.shape, outputs[i]);
        if (wick_graph_status(graph) != WICK_OK) {
            wick_model_locate_error(model, layer->line, layer->used_at);
            snprintf(graph->error, sizeof graph->error, "%s", wick_last_error());
            return graph->status;
        }
    }
    *logits = outputs[model->layer_count - 1];
    return WICK_OK;
}

wick_status wick_model_graph(const wick_model *model, wick_graph **graph)
{
    *graph = wick_graph_new(WICK_FP32, WICK_INFERENCE);
    wick_tensor *input = wick_images(*graph, 1, model->channels, model->height, model->width);
    wick_tensor *logits = NULL;
    return wick_model_build(model, *graph, input, &logits);
}

static bool takes_size(wick_model model, int64_t height, int64_t width)
{
    model.height = height;
    model.width = width;
    wick_graph *graph = NULL;
    const wick_status status = wick_model_graph(&model, &graph);
    wick_graph_free(graph);
    return status == WICK_OK;
}

/* The first side of a square that the model takes, from that one on in steps of 1 or -1; or 0.
 * It stops at half the given side, since even a miswired model may take a one-pixel image. */
static int64_t nearest_side(const wick_model *model, int64_t side, int step)
{
    enum { MOST_STEPS = 256, MOST_LAYERS_BUILT = 50000 };
    const int64_t half = side / 2;
    for (int64_t left = wick_min(MOST_STEPS, MOST_LAYERS_BUILT / model->layer_count);
         left > 0 && side > half; left--, side += step)
        if (takes_size(*model, side, side))
            return side;
    return 0;
}

/* Fails with that error, and the nearest sizes at which the model has none. */
static wick_status suggest_size(const wick_model *model, const char *error)
{
    /* An error that reads the same at another size is not about the size. */
    const bool is_about_size = takes_size(*model, 2 * model->height + 1, 2 * model->width + 1) ||
                               strcmp(wick_last_error(), error) != 0;
    wick_text sizes = {""};
    for (int step = -1; is_about_size && step <= 1; step += 2) {
        const int64_t height = nearest_side(model, model->height, step);
        const int64_t width =
            model->width == model->height ? height : nearest_side(model, model->width, step);
        if (!height || !width || !takes_size(*model, height, width))
            continue;
        wick_text_append(&sizes, "%s%d", *sizes.text ? " or " : "; give --size ", (int)height);
        if (width != height)
            wick_text_append(&sizes, "x%d", (int)width);
    }
    return wick_fail(WICK_BAD_INPUT, "%s%s", error, sizes.text);
}

wick_status wick_model_check(const wick_model *model, int64_t *parameters)
{
    wick_graph *graph = NULL;
    wick_status status = wick_model_graph(model, &graph);
    if (status == WICK_BAD_INPUT)
        status = suggest_size(model, graph->error);
    if (status == WICK_OK)
        status = wick_recipe_check_groups(&model->recipe, graph);
    int64_t count = 0;
    for (int i = 0; status == WICK_OK && i < graph->tensor_count; i++)
        if (graph->tensors[i]->role == WICK_WEIGHT)
            count += wick_tensor_count(graph->tensors[i]);
    if (parameters)
        *parameters = count;
    wick_graph_free(graph);
    return status;
}
