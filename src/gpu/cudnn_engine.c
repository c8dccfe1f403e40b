/* cuDNN's engines: asks a heuristic for them, filters them by their notes, names them, and builds
 * the execution plan for a name. */
#include "gpu/cudnn_backend.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_KNOBS = 24, MOST_NOTES = 32 };
enum { SPARE_RESULTS = 4, MOST_RESULTS = 2 * WICK_CUDNN_MOST_ENGINES };

/* An engine's notes of one kind, as a set of bits. Both kinds are enums of int's size. */
static unsigned notes_of(wick_cudnn_scope *scope, wick_descriptor engine,
                         cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type)
{
    int notes[MOST_NOTES];
    const int count = wick_cudnn_get(scope, engine, name, type, MOST_NOTES, notes);
    unsigned bits = 0;
    for (int i = 0; i < count; i++)
        bits |= notes[i] < MOST_NOTES ? 1U << notes[i] : 0;
    return bits;
}

static unsigned numerical_notes(wick_cudnn_scope *scope, wick_descriptor engine)
{
    return notes_of(scope, engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE);
}

/* The notes that mark an engine as less exact than the precision promises. */
static unsigned inexact_notes(const wick_conv_desc *conv, wick_precision precision)
{
    unsigned inexact = 1U << CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS;
    /* Winograd's transforms for a larger filter are off in the third digit. */
    if (conv->window.kernel.height > 3 || conv->window.kernel.width > 3)
        inexact |= 1U << CUDNN_NUMERICAL_NOTE_WINOGRAD |
                   1U << CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_4x4 |
                   1U << CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6 |
                   1U << CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13;
    if (precision == WICK_FP32)
        inexact |= 1U << CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
    if (wick_precision_type(precision) != WICK_FLOAT32)
        inexact |= 1U << CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION;
    return inexact;
}

static bool is_acceptable(wick_cudnn_scope *scope, wick_descriptor engine, unsigned inexact)
{
    /* Compiling one takes about a second, and would do so again in every process. */
    const bool compiles =
        notes_of(scope, engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE) &
        1U << CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION;
    return !compiles && !(numerical_notes(scope, engine) & inexact);
}

static wick_text name_of(wick_cudnn_scope *scope, wick_descriptor configuration,
                         wick_descriptor engine)
{
    int64_t index = 0;
    wick_cudnn_get(scope, engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1, &index);
    wick_text name = wick_text_format("e%" PRId64, index);
    wick_descriptor knobs[MOST_KNOBS];
    for (int i = 0; i < MOST_KNOBS; i++)
        knobs[i] = wick_cudnn_create(scope, CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR);
    const int count = wick_cudnn_get(scope, configuration, CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
                                     CUDNN_TYPE_BACKEND_DESCRIPTOR, MOST_KNOBS, knobs);
    for (int i = 0; i < count; i++) {
        cudnnBackendKnobType_t type = CUDNN_KNOB_TYPE_SWIZZLE;
        int64_t value = 0;
        wick_cudnn_get(scope, knobs[i], CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, 1,
                       &type);
        wick_cudnn_get(scope, knobs[i], CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, CUDNN_TYPE_INT64, 1,
                       &value);
        wick_text_append(&name, "-%d=%" PRId64, (int)type, value);
    }
    return name;
}

/* A configuration that cannot be read is passed over, like one that is not wanted. */
static void consider(wick_descriptor configuration, unsigned inexact, wick_cudnn_engines *engines)
{
    wick_cudnn_scope scope = {.count = 0};
    wick_descriptor engine = wick_cudnn_create(&scope, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    wick_cudnn_get(&scope, configuration, CUDNN_ATTR_ENGINECFG_ENGINE,
                   CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &engine);
    bool wanted = is_acceptable(&scope, engine, inexact);
    const wick_text name = name_of(&scope, configuration, engine);
    for (int i = 0; i < engines->count; i++)
        wanted &= strcmp(engines->names[i].text, name.text) != 0;
    if (wick_cudnn_close(&scope) == WICK_OK && wanted)
        engines->names[engines->count++] = name;
}

/* Before 9.8, cuDNN plans only for a GPU at hand, and lacks the names of these attributes. */
#if CUDNN_VERSION >= 90800
static void set_properties(wick_cudnn_scope *scope, const wick_cudnn_target *target,
                           wick_descriptor descriptor, cudnnBackendAttributeName_t name)
{
    if (target->properties)
        wick_cudnn_attach(scope, descriptor, name, target->properties);
}
#else
#define set_properties(scope, target, descriptor, name) ((void)0)
#endif

/* Considers the heuristic's first `count` results, until there are `enough` engines. */
static void consider_first(wick_cudnn_scope *scope, wick_descriptor heuristic, int count,
                           unsigned inexact, int enough, wick_cudnn_engines *engines)
{
    /* cuDNN fills in descriptors that exist already, and may fill fewer than it counted. */
    wick_descriptor configurations[MOST_RESULTS];
    for (int i = 0; i < count; i++)
        configurations[i] = wick_cudnn_create(scope, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    const int filled = wick_cudnn_get(scope, heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                      CUDNN_TYPE_BACKEND_DESCRIPTOR, count, configurations);
    for (int i = 0; i < filled && engines->count < enough; i++)
        consider(configurations[i], inexact, engines);
}

wick_status wick_cudnn_suggest(const wick_cudnn_graph *graph, cudnnBackendHeurMode_t mode, int most,
                               wick_cudnn_engines *engines)
{
    wick_cudnn_scope scope = {.count = 0};
    wick_descriptor heuristic = wick_cudnn_create(&scope, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    wick_cudnn_attach(&scope, heuristic, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph->descriptor);
    wick_cudnn_set(&scope, heuristic, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode);
    set_properties(&scope, &graph->target, heuristic, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP);
    wick_cudnn_finalize(&scope, heuristic);

    const int all = (int)wick_min(wick_cudnn_get(&scope, heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                                 CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, NULL),
                                  MOST_RESULTS);
    const int enough = (int)wick_min(engines->count + most, WICK_CUDNN_MOST_ENGINES);
    const unsigned inexact = inexact_notes(&graph->conv, graph->target.precision);
    /* Each result that is asked for takes time, and the first few are usually enough. */
    const int few = (int)wick_min(most + SPARE_RESULTS, all);
    if (few > 0)
        consider_first(&scope, heuristic, few, inexact, enough, engines);
    if (few < all && engines->count < enough)
        consider_first(&scope, heuristic, all, inexact, enough, engines);
    return wick_cudnn_close(&scope);
}

/* Reads "<mark><number>" from the name, and moves past it. */
static int64_t read_part(wick_cudnn_scope *scope, const char **name, char mark)
{
    char *end = NULL;
    const int64_t value = **name == mark ? strtoll(*name + 1, &end, 10) : 0;
    if (end && end > *name + 1)
        *name = end;
    else if (scope->status == WICK_OK)
        scope->status = wick_fail(WICK_BAD_INPUT, "that is not the name of a cuDNN engine");
    return value;
}

static void set_knobs(wick_cudnn_scope *scope, wick_descriptor configuration, const char *text)
{
    wick_descriptor knobs[MOST_KNOBS];
    int count = 0;
    for (; *text && count < MOST_KNOBS && scope->status == WICK_OK; count++) {
        const cudnnBackendKnobType_t type = (cudnnBackendKnobType_t)read_part(scope, &text, '-');
        knobs[count] = wick_cudnn_create(scope, CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR);
        wick_cudnn_set(scope, knobs[count], CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE,
                       1, &type);
        wick_cudnn_set_integer(scope, knobs[count], CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE,
                               read_part(scope, &text, '='));
        wick_cudnn_finalize(scope, knobs[count]);
    }
    if (count > 0)
        wick_cudnn_set(scope, configuration, CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
                       CUDNN_TYPE_BACKEND_DESCRIPTOR, count, knobs);
}

wick_status wick_cudnn_plan_create(const wick_cudnn_graph *graph, const char *name,
                                   wick_cudnn_plan *plan)
{
    *plan = (wick_cudnn_plan){.ids = graph->ids};
    wick_cudnn_scope *scope = &plan->scope;
    const wick_cudnn_target *target = &graph->target;
    wick_descriptor engine = wick_cudnn_create(scope, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    wick_cudnn_attach(scope, engine, CUDNN_ATTR_ENGINE_OPERATION_GRAPH, graph->descriptor);
    wick_cudnn_set_integer(scope, engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX,
                           read_part(scope, &name, 'e'));
    set_properties(scope, target, engine, CUDNN_ATTR_ENGINE_DEVICEPROP);
    wick_cudnn_finalize(scope, engine);
    plan->deterministic =
        !(numerical_notes(scope, engine) & 1U << CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC);

    wick_descriptor configuration = wick_cudnn_create(scope, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    wick_cudnn_attach(scope, configuration, CUDNN_ATTR_ENGINECFG_ENGINE, engine);
    set_knobs(scope, configuration, name);
    wick_cudnn_finalize(scope, configuration);

    plan->plan = wick_cudnn_create(scope, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    if (target->handle)
        wick_cudnn_set(scope, plan->plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1,
                       &target->handle);
    set_properties(scope, target, plan->plan, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP);
    wick_cudnn_attach(scope, plan->plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
    wick_cudnn_finalize(scope, plan->plan);
    wick_cudnn_get(scope, plan->plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
                   &plan->scratch_bytes);
    return scope->status == WICK_OK ? WICK_OK : wick_cudnn_close(scope);
}

wick_status wick_cudnn_plan_run(cudnnHandle_t handle, const wick_cudnn_plan *plan,
                                void *const addresses[WICK_CUDNN_IDS], void *scratch)
{
    int64_t ids[WICK_CUDNN_IDS];
    void *used[WICK_CUDNN_IDS];
    int count = 0;
    for (int id = 0; id < WICK_CUDNN_IDS; id++) {
        ids[count] = id + 1; /* cuDNN's begin at 1 */
        used[count] = addresses[id];
        count += (int)(plan->ids >> id & 1);
    }
    wick_cudnn_scope scope = {.count = 0};
    wick_descriptor pack = wick_cudnn_create(&scope, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    wick_cudnn_set(&scope, pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, count, ids);
    wick_cudnn_set(&scope, pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, count,
                   used);
    wick_cudnn_set(&scope, pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1,
                   &scratch);
    wick_cudnn_finalize(&scope, pack);
    if (scope.status == WICK_OK)
        scope.status = wick_cudnn_check(cudnnBackendExecute(handle, plan->plan, pack), "running");
    return wick_cudnn_close(&scope);
}
