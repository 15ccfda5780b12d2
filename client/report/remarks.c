#include "client/report/remarks.h"

#include <fnmatch.h>

#include "client/read/names.h"

/* .NET maps its code twice, through this file, so that it is never writable where it runs. */
#define DOTNET_CODE "memfd:doublemapper*"

static const struct {
    const char *files[4]; /* one of which is the executable, or on the stack */
    const char *text;
} jits[] = {
    {{"node", "nodejs", "libnode.so*"},
     "Node names its JavaScript functions if it is started with "
     "NODE_OPTIONS='--perf-basic-prof --interpreted-frames-native-stack'."},
    {{"dotnet", "libcoreclr.so", DOTNET_CODE},
     ".NET names its methods if it is started with DOTNET_PerfMapEnabled=1."},
};

static bool has(const struct remarks *remarks, const char *text)
{
    for (size_t i = 0; i < remarks->count; i++)
        if (remarks->items[i].text == text)
            return true;
    return false;
}

static void add(struct remarks *remarks, const char *text, const struct sample *sample)
{
    if (remarks->count < REMARKS_MAX && !has(remarks, text))
        remarks->items[remarks->count++] = (struct remark){text, sample->comm, sample->pid};
}

static bool is_file(const char *pattern, const char *path)
{
    return path && fnmatch(pattern, names_short_path(path), 0) == 0;
}

static bool uses_file(const struct sample *sample, const char *pattern)
{
    const struct call_stack *stack = sample->stack;
    for (uint32_t i = stack->kernel_depth; i < stack->depth; i++)
        if (is_file(pattern, stack->frames[i].function->dso))
            return true;
    return is_file(pattern, sample->process->executable);
}

static bool is_in_unmapped_jit(const struct call_stack *stack)
{
    if (!stack || stack->kernel_depth == stack->depth)
        return false;
    const struct frame *leaf = &stack->frames[stack->kernel_depth];
    return !leaf->function->name && leaf->function->dso && leaf->module &&
           (leaf->module->kind == MODULE_ANONYMOUS ||
            (leaf->module->build_id.size == 0 && is_file(DOTNET_CODE, leaf->function->dso)));
}

void remarks_see(struct remarks *remarks, const struct sample *sample)
{
    if (sample->process->remark)
        add(remarks, sample->process->remark, sample);
    if (!is_in_unmapped_jit(sample->stack))
        return;
    for (size_t i = 0; i < COUNT_OF(jits); i++)
        for (const char *const *file = jits[i].files; *file && !has(remarks, jits[i].text); file++)
            if (uses_file(sample, *file))
                add(remarks, jits[i].text, sample);
}
