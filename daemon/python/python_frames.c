#include "daemon/python/python_frames.h"

#include <errno.h>

#include "daemon/events/attributes.h"
#include "daemon/events/event_set.h"

struct python_frames {
    struct event_set *events;
    struct python_walker *walker; /* the finder's; or NULL */
    struct python_finder *finder;
    struct map attached; /* CPUs */
};

static bool is_unwound_clock(const struct planned_event *planned)
{
    return attributes_are_of_clock(&planned->attributes) &&
           planned->attributes.sample_type & PERF_SAMPLE_STACK_USER;
}

static bool has_unwound_waits(const struct recorder_config *settings)
{
    ARRAY_FOR_EACH(spec, &settings->events)
        if (event_spec_is_waits(spec) && spec->stack_size > 0)
            return true;
    return false;
}

static void destroy(void *state)
{
    struct python_frames *frames = state;
    python_finder_stop(frames->finder);
    python_finder_drop(frames->finder);
    map_free(&frames->attached);
    free(frames);
}

static int create(const struct extension_context *context, void **state, struct error *error)
{
    struct plan *plan = event_set_plan(context->events);
    bool has_clock = false;
    ARRAY_FOR_EACH(planned, &plan->events)
        has_clock |= is_unwound_clock(planned);
    if (!context->symbolizer || !recorder_config_wants_runtimes(context->settings) ||
        !(has_clock || has_unwound_waits(context->settings)))
        return 0;

    /* Other tools' clocks, and other recorders', must not pass for ours. */
    const uint64_t tag = has_clock ? (uint64_t)arc4random() << 32 | arc4random() << 2 | 2 : 0;
    CLEANUP(free_pointer) struct python_frames *frames = calloc(1, sizeof *frames);
    if (!frames)
        return error_no_memory(error);
    struct error obstacle = {0};
    python_walker_new(tag, &frames->walker, &obstacle);
    frames->events = context->events;
    frames->finder =
        python_finder_new(context->settings->name, context->symbolizer, frames->walker, &obstacle);
    if (!frames->finder) {
        python_walker_free(frames->walker);
        return error_no_memory(error);
    }
    ARRAY_FOR_EACH(planned, &plan->events)
        if (frames->walker && is_unwound_clock(planned))
            planned->attributes.config2 =
                tag + (planned->attributes.exclude_kernel || planned->attributes.exclude_user);
    *state = TAKE_POINTER(frames);
    return 0;
}

static int attach(void *state, const struct event_target *target, struct error *error)
{
    struct python_frames *frames = state;
    const uint64_t cpu = (uint64_t)target->cpu;
    if (!frames->walker || map_get(&frames->attached, cpu, 0) != MAP_MISSING)
        return 0;
    const int descriptor = event_set_open_preface(frames->events, target->cpu, error);
    if (descriptor == -ENODEV) /* a scope of tasks has events on offline CPUs too */
        return 0;
    if (descriptor < 0)
        return descriptor;
    const int result = python_walker_set_output(frames->walker, target->cpu, descriptor);
    if (result < 0)
        return error_set_errno(error, result, "cannot send Python's frames to the ring of CPU %d",
                               target->cpu);
    return map_put(&frames->attached, cpu, 0, 0) ? 0 : error_no_memory(error);
}

static void detach(void *state, int cpu)
{
    struct python_frames *frames = state;
    if (frames->walker)
        python_walker_set_output(frames->walker, cpu, -1);
    map_remove(&frames->attached, (uint64_t)cpu, 0);
}

const struct extension python_extension = {
    .create = create, .destroy = destroy, .attach = attach, .detach = detach};

struct python_finder *python_frames_finder(const struct event_set *set)
{
    const struct python_frames *frames = event_set_extension_state(set, &python_extension);
    return frames ? frames->finder : NULL;
}

const struct python_walker *python_frames_walker(const struct event_set *set)
{
    const struct python_frames *frames = event_set_extension_state(set, &python_extension);
    return frames ? frames->walker : NULL;
}
