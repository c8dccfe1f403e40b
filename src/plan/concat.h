/* The rules of concat.c, for the tables in fusion.c and pass_fusion.c. */
#ifndef WICK_PLAN_CONCAT_H
#define WICK_PLAN_CONCAT_H

#include "plan/rewrite.h"

void wick_concat_finishes_parts(wick_graph *graph, wick_node *concat);
void wick_statistics_join_channels(wick_graph *graph, wick_node *statistics);
void wick_batchnorm_concatenates(wick_graph *graph, wick_node *norm);
void wick_unpool_accumulates(wick_graph *graph, wick_node *add);
void wick_unpool_reads_in_place(wick_graph *graph, wick_node *slice);
void wick_slice_stays_in_place(wick_graph *graph, wick_node *slice);

#endif
