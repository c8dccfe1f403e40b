/* What rewrite rules use to look at a graph and to change it. */
#ifndef WICK_PLAN_REWRITE_H
#define WICK_PLAN_REWRITE_H

#include "plan/plan.h"

/* A rule looks at each node of one op, and rewrites what is around it if its pattern matches. */
typedef struct {
    const char *name;
    const wick_op *op;
    void (*apply)(wick_graph *graph, wick_node *node);
} wick_fusion_rule;

/* In the order in which they apply. */
extern const wick_fusion_rule wick_fusion_rules[];
extern const int wick_fusion_rule_count;
/* These come after, once the step is known to fit. One that changes a convolution first asks
 * wick_fusion_pays. */
extern const wick_fusion_rule wick_pass_rules[];
extern const int wick_pass_rule_count;

/* For a convolution's node: a change that changes nothing yet. */
wick_pass_change wick_pass_change_of(const wick_node *node);
bool wick_fusion_pays(const wick_graph *graph, const wick_pass_change *changes, int count,
                      int64_t extra_bytes);

/* The tensor's producer if it is of that op, or NULL. */
wick_node *wick_made_by(const wick_tensor *tensor, const wick_op *op);
/* A node of that op with the tensor in that slot, or NULL. */
wick_node *wick_read_by(const wick_tensor *tensor, const wick_op *op, int slot);
/* True if no one else can see the tensor: it is not kept, and only these read it. `b` may be NULL.
 */
bool wick_only_for(const wick_tensor *tensor, const wick_node *a, const wick_node *b);
/* How many inputs of nodes it is. A tensor that is kept has one more reader: the caller. */
int wick_reader_count(const wick_tensor *tensor);
/* The one node that can see the tensor, or NULL. */
wick_node *wick_only_reader(const wick_tensor *tensor);

void wick_set_input(wick_graph *graph, wick_node *node, int slot, wick_tensor *tensor);
void wick_set_output(wick_graph *graph, wick_node *node, int slot, wick_tensor *tensor);
/* Makes `node` do what `other` does, from its own place in the order, and removes `other`. The
 * outputs stay those of `node`. */
void wick_take_over(wick_graph *graph, wick_node *node, wick_node *other);
void wick_remove(wick_node *node);
/* A new node with no outputs yet, which will run just before `next`. NULL if the graph has failed.
 */
wick_node *wick_insert(wick_graph *graph, const wick_node *next, const wick_op *op,
                       const void *params, wick_tensor *const *inputs, int input_count);
/* Makes the node one of another op, with these inputs. Its outputs stay. */
void wick_replace(wick_graph *graph, wick_node *node, const wick_op *op, const void *params,
                  wick_tensor *const *inputs, int input_count);

#endif
