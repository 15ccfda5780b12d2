/* Keeps stacks as a prefix tree of functions, which all processes and hosts share. */
#pragma once

#include "client/report/advice.h"
#include "lib/base/map.h"

#define CALL_TREE_ROOT 0 /* the empty stack, which has no function */

struct call_node {
    const struct function *function;
    uint32_t caller; /* a lower number */
    bool holds_monitor;
};

/* Zeroed, it is empty. */
struct call_tree {
    ARRAY(struct call_node) nodes;
    struct map by_caller;
    struct map unnamed_causes; /* enum unnamed_cause, by function; it outlasts clearing */
    uint32_t first_memo;       /* memos up to it are from before the tree was last cleared */
    bool hides_scheduler;      /* leaves out the frames that every switch has */
    bool knows_monitors;       /* a function has another node where it holds one */
};

void call_tree_release(struct call_tree *tree);
void call_tree_clear(struct call_tree *tree);
uint64_t call_tree_weight(const struct call_tree *tree);

/* What a stack came to. */
struct call_path {
    uint32_t node;
    uint32_t depth;    /* as it was recorded */
    bool is_truncated; /* it is not known to reach the start of its thread */
};

/* `stack` may be NULL. It uses the stack's memo. */
int call_tree_add(struct call_tree *tree, struct call_stack *stack, struct call_path *path);

/* How many of its innermost frames are those that every switch has. One frame always stays. */
uint32_t call_stack_scheduler_depth(const struct call_stack *stack);

/* The name, or "[libc.so.6]" for the unnamed code of a file. */
struct function_label {
    char unnamed[80];
};

const char *function_label(const struct function *function, struct function_label *storage);
