#include "client/report/call_tree.h"

#include <stdio.h>

#include "client/read/budget.h"
#include "client/read/names.h"

/* A thread's first function may be followed by a frame or two of rubbish. */
#define ENTRY_SEARCH_DEPTH 3

static const char *const entry_points[] = {
    "main",
    "_start",
    "__libc_start_main",
    "__libc_start_call_main",
    "start_thread",
    "clone",
    "clone3",
    "__clone",
    "__clone3",
    "thread_start",
    "_dl_start",
    "_dl_start_user",
    "runtime.goexit",
    "runtime.goexit.abi0",
    "runtime.mstart.abi0",
    "runtime.mcall",
};

static const char *const scheduler_prefixes[] = {"perf_trace_", "__traceiter_", "__schedule",
                                                 "trace_event_raw_"};

void call_tree_release(struct call_tree *tree)
{
    ARRAY_FREE(&tree->nodes);
    map_free(&tree->by_caller);
    map_free(&tree->unnamed_causes);
}

void call_tree_clear(struct call_tree *tree)
{
    tree->first_memo += 2 * (uint32_t)tree->nodes.count;
    tree->nodes.count = 0;
    map_clear(&tree->by_caller);
}

uint64_t call_tree_weight(const struct call_tree *tree)
{
    return ARRAY_WEIGHT(&tree->nodes) + map_weight(&tree->by_caller);
}

static bool is_entry_point(const struct function *function)
{
    for (size_t i = 0; function->name && i < COUNT_OF(entry_points); i++)
        if (strcmp(function->name, entry_points[i]) == 0)
            return true;
    return false;
}

/* A stripped libc does not name the function that starts threads. */
static bool is_unnamed_libc(const struct function *function)
{
    return !function->name && function->dso && strstr(function->dso, "/libc.so");
}

/* A chain of frame pointers just ends where code lacks them, so only its last frames can tell. */
static bool reaches_entry(const struct call_stack *stack)
{
    const uint32_t user_depth = stack->depth - stack->kernel_depth;
    for (uint32_t i = 1; i <= MIN(user_depth, ENTRY_SEARCH_DEPTH); i++) {
        const struct function *function = stack->frames[stack->depth - i].function;
        if (is_entry_point(function) || (i < user_depth && is_unnamed_libc(function)))
            return true;
    }
    return user_depth == 0;
}

static bool is_scheduler(const struct function *function)
{
    if (!function->in_kernel || !function->name)
        return false;
    for (size_t i = 0; i < COUNT_OF(scheduler_prefixes); i++)
        if (strncmp(function->name, scheduler_prefixes[i], strlen(scheduler_prefixes[i])) == 0)
            return true;
    return strcmp(function->name, "schedule") == 0;
}

uint32_t call_stack_scheduler_depth(const struct call_stack *stack)
{
    uint32_t depth = 0;
    while (depth + 1 < stack->depth && is_scheduler(stack->frames[depth].function))
        depth++;
    return depth;
}

static int descend(struct call_tree *tree, const struct frame *frame, size_t level, uint32_t *node)
{
    const struct function *function = frame_function(frame, level);
    const struct function *file = function->file_rest ? function->file_rest : function;
    const bool holds_monitor =
        tree->knows_monitors && frame->lines && frame->lines->items[level].holds_monitor;
    const uint64_t key = (uint64_t)holds_monitor << 32 | *node;
    const uint32_t known = map_get(&tree->by_caller, key, function->index);
    if (known != MAP_MISSING) {
        *node = known;
        return 0;
    }
    const uint32_t added = (uint32_t)tree->nodes.count;
    if (!ARRAY_PUSH(&tree->nodes, (struct call_node){function, *node, holds_monitor}) ||
        !map_put(&tree->by_caller, key, function->index, added) ||
        (!function->name &&
         !map_put(&tree->unnamed_causes, file->index, 0, advice_find_unnamed_cause(frame))))
        return -ENOMEM;
    *node = added;
    return 0;
}

int call_tree_add(struct call_tree *tree, struct call_stack *stack, struct call_path *path)
{
    if (tree->nodes.count == 0 && !ARRAY_PUSH(&tree->nodes, (struct call_node){0}))
        return -ENOMEM;
    *path = (struct call_path){CALL_TREE_ROOT, stack ? stack->depth : 0, false};
    if (!stack)
        return 0;
    const uint32_t memo = stack->memo - tree->first_memo;
    if (stack->memo && memo >= 2 && memo / 2 < tree->nodes.count) {
        *path = (struct call_path){memo / 2, stack->depth, memo % 2};
        return 0;
    }

    const uint32_t innermost = tree->hides_scheduler ? call_stack_scheduler_depth(stack) : 0;
    for (uint32_t i = stack->depth; i-- > innermost;)
        for (size_t level = frame_inlined_count(&stack->frames[i]) + 1; level-- > 0;)
            if (descend(tree, &stack->frames[i], level, &path->node) < 0)
                return -ENOMEM;
    path->is_truncated = stack->is_cut || !reaches_entry(stack);
    stack->memo = tree->first_memo + 2 * path->node + path->is_truncated;
    return 0;
}

const char *function_label(const struct function *function, struct function_label *storage)
{
    if (function && function_title(function))
        return function_title(function);
    if (!function || !function->dso)
        return function && function->in_kernel ? "[kernel]" : "[unknown]";
    const char *file = names_short_path(function->dso);
    snprintf(storage->unnamed, sizeof storage->unnamed, file[0] == '[' ? "%.76s" : "[%.76s]", file);
    return storage->unnamed;
}
