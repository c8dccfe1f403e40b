/* Answers the rules of plan/pass_fusion.c: a fused pass is worth taking if the tuner finds an
 * algorithm for it that beats the unfused sequence. */
#include "layers/ops.h"
#include "runtime/tuner.h"

typedef struct {
    wick_fusion_judge judge;
    wick_runtime *runtime;
    const wick_plan *squeezed;
    wick_status status;
    bool agreed; /* to any change */
} timed_judge;

static float saving_ms(timed_judge *judge, const wick_conv_desc *conv)
{
    wick_conv_desc trial = *conv;
    if (judge->squeezed) /* a whole pass may then be too large to time, or never run */
        trial.batch = wick_tuner_quick_batch(judge->runtime, conv);
    float ms = -INFINITY;
    const wick_status status = judge->status == WICK_OK
                                   ? wick_tuner_fusion_saving(judge->runtime, &trial, &ms)
                                   : judge->status;
    judge->status = status == WICK_NO_MEMORY ? WICK_OK : status;
    return status == WICK_OK ? ms * (float)conv->batch / (float)trial.batch : -INFINITY;
}

/* Whether the plan runs a forward pass of that shape in slices. */
static bool is_sliced(const wick_plan *plan, const wick_conv_desc *conv)
{
    for (int t = 0; plan && t < plan->instruction_count; t++) {
        const wick_instruction *run = &plan->instructions[t];
        if (run->slice.batch && run->node->op == &wick_op_conv &&
            wick_shape_equal(run->node->inputs[0]->buffer.shape, wick_conv_x_shape(conv)) &&
            wick_shape_equal(run->node->outputs[0]->buffer.shape, wick_conv_y_shape(conv)))
            return true;
    }
    return false;
}

static bool pays(wick_fusion_judge *base, const wick_pass_change *changes, int count,
                 int64_t extra_bytes)
{
    timed_judge *judge = (timed_judge *)base;
    /* Statistics are of the whole batch, so taking them would rule out those slices. */
    if (changes->fused.epilogue.statistics && is_sliced(judge->squeezed, &changes->fused))
        return false;
    const double rate = judge->runtime->device->peak.bytes_per_s;
    double ms = rate > 0 ? -1e3 * (double)extra_bytes / rate : 0;
    for (int i = 0; i < count && isfinite(ms); i++)
        ms += saving_ms(judge, &changes[i].fused) - fmaxf(saving_ms(judge, &changes[i].before), 0);
    /* Timings vary, so a deterministic step takes every fused algorithm that the device has. */
    const bool agrees = judge->runtime->options.deterministic ? isfinite(ms) : ms > 0;
    judge->agreed |= agrees;
    return agrees;
}

wick_status wick_tuner_fuse_passes(wick_runtime *runtime, wick_graph *graph,
                                   const wick_plan *squeezed, wick_node_list *earlier)
{
    *earlier = (wick_node_list){.nodes = NULL};
    if (!runtime->device->fuses_passes || !(runtime->stages & WICK_STAGE_FUSE) ||
        !(runtime->stages & WICK_STAGE_TUNE))
        return WICK_OK;
    timed_judge judge = {{pays, squeezed != NULL}, runtime, squeezed, WICK_OK, false};
    wick_node_list unfused;
    WICK_TRY(wick_graph_fuse_passes(graph, &judge.judge, &unfused));
    WICK_TRY(judge.status);
    if (!judge.agreed)
        return wick_graph_restore(graph, unfused);
    *earlier = unfused;
    return WICK_OK;
}
