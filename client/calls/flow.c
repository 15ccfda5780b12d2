#include "client/calls/flow.h"

#include <errno.h>
#include <fnmatch.h>

#include "lib/base/dictionary.h"

/* The kernel's MAX_URETPROBE_DEPTH: a call beneath so many others gets no return probe. */
#define PROBED_RETURN_DEPTH 64
/* Tail calls can go on for ever, so past this many each one replaces the last. */
#define MAX_TAIL_CALLS 64
#define NO_ROOT SIZE_MAX

struct open_call {
    const char *name;
    uint64_t key; /* the frame, or the return address */
    struct step_time moment;
    uint32_t tail_calls; /* that led here from the last real call */
    uint32_t gaps;       /* of the thread, when it began */
    uint32_t claim;      /* in the flow's `claims` */
    uint64_t claimed_before;
    uint64_t in_callees;
};

struct thread_state {
    struct flow_thread public; /* first, so that the two pointers convert */
    ARRAY(struct open_call) calls;
    size_t announced; /* the calls below this have been shown, or never will be */
    size_t root;      /* the outermost call that matches a glob */
    int32_t base;     /* the depth of calls[0] */
    uint32_t gaps;
    bool is_in_gap;
    struct step_time last;
    uint64_t unbroken_since;
};

struct flow {
    struct flow_options options;
    ARRAY(struct thread_state *) threads;
    struct map thread_by_id;
    struct dictionary names;
    /* For each thread and function, the time counted so far, so that recursion counts it once. */
    ARRAY(uint64_t) claims;
    struct map claim_by_function;
    bool failed;
};

static struct thread_state *state_of(struct flow_thread *thread)
{
    return (struct thread_state *)thread;
}

static struct open_call *innermost(const struct thread_state *thread)
{
    return thread->calls.count ? &thread->calls.items[thread->calls.count - 1] : NULL;
}

static const char *intern(struct flow *flow, const char *text)
{
    const char *const name = dictionary_intern(&flow->names, text);
    flow->failed |= !name;
    return name ? name : "";
}

static bool matches_glob(const struct flow *flow, const char *name)
{
    for (size_t i = 0; i < flow->options.function_count; i++)
        if (fnmatch(flow->options.functions[i], name, 0) == 0)
            return true;
    return false;
}

static bool is_wanted(const struct flow *flow, const struct thread_state *thread, size_t level)
{
    return flow->options.function_count == 0 || (thread->root != NO_ROOT && level >= thread->root);
}

static void emit(const struct flow *flow, const struct thread_state *thread, size_t level,
                 struct step *step)
{
    const bool has_globs = flow->options.function_count > 0;
    step->thread = &thread->public;
    step->callers = (uint32_t)(has_globs ? level - MIN(level, thread->root) : level);
    step->depth = (int32_t)step->callers + (has_globs ? 0 : thread->base);
    if (!step->moment.is_exact)
        step->flags |= STEP_IS_ESTIMATE;
    flow->options.consume(flow->options.context, step);
}

/* Shows the open calls. With a least duration, that waits until one of them has lasted so long. */
static void announce(const struct flow *flow, struct thread_state *thread)
{
    for (; thread->announced < thread->calls.count; thread->announced++) {
        const struct open_call *const call = &thread->calls.items[thread->announced];
        struct step step = {.kind = STEP_CALL,
                            .flags = call->tail_calls ? STEP_IS_TAIL : 0,
                            .moment = call->moment,
                            .name = call->name};
        if (call->moment.is_selected && is_wanted(flow, thread, thread->announced))
            emit(flow, thread, thread->announced, &step);
    }
}

/* Estimates on different CPUs can disagree, but a thread's time never runs back. */
static void advance(struct thread_state *thread, const struct step_time *moment)
{
    const struct step_time before = thread->last;
    thread->last = *moment;
    if (moment->time < before.time) {
        thread->last.time = before.time;
        thread->last.wall = before.wall;
    }
    if (thread->public.last_time == 0 || thread->is_in_gap)
        thread->unbroken_since = thread->last.time;
    thread->public.last_time = thread->last.time;
    thread->is_in_gap = false;
}

static uint32_t find_claim(struct flow *flow, const struct thread_state *thread, const char *name)
{
    const uint32_t known = map_get(&flow->claim_by_function, (uintptr_t)name, thread->public.index);
    if (known != MAP_MISSING)
        return known;
    const uint32_t claim = (uint32_t)flow->claims.count;
    return ARRAY_PUSH(&flow->claims, 0) &&
                   map_put(&flow->claim_by_function, (uintptr_t)name, thread->public.index, claim)
               ? claim
               : MAP_MISSING;
}

static void open_call(struct flow *flow, struct thread_state *thread, const char *name,
                      uint64_t key, uint32_t tail_calls)
{
    const uint32_t claim = find_claim(flow, thread, name);
    if (claim == MAP_MISSING || !ARRAY_RESERVE(&thread->calls, 1)) {
        flow->failed = true;
        return;
    }
    if (thread->root == NO_ROOT && matches_glob(flow, name))
        thread->root = thread->calls.count;
    thread->calls.items[thread->calls.count++] = (struct open_call){
        name, key, thread->last, tail_calls, thread->gaps, claim, flow->claims.items[claim], 0};
    if (flow->options.min_duration == 0)
        announce(flow, thread);
}

/* Ends the innermost call at the thread's last moment. */
static void close_call(struct flow *flow, struct thread_state *thread, enum step_kind kind,
                       unsigned flags)
{
    const struct open_call call = *innermost(thread);
    const size_t level = thread->calls.count - 1;
    const uint64_t duration = thread->last.time - call.moment.time;
    struct step step = {.kind = kind,
                        .flags = flags | (call.moment.is_exact ? 0 : STEP_IS_ESTIMATE),
                        .moment = thread->last,
                        .name = call.name,
                        .began = call.moment.time};
    if (kind == STEP_RETURN && call.gaps != thread->gaps)
        step.flags |= STEP_SPANS_GAP;
    if (duration >= flow->options.min_duration)
        announce(flow, thread);
    const bool is_shown =
        level < thread->announced && call.moment.is_selected && is_wanted(flow, thread, level);
    const bool is_measured = kind == STEP_RETURN && !(step.flags & STEP_SPANS_GAP);
    if (is_measured && is_shown) {
        uint64_t *const claimed = &flow->claims.items[call.claim];
        step.self = duration - call.in_callees;
        step.total = duration - (*claimed - call.claimed_before);
        *claimed += step.total;
    }
    if (is_shown)
        emit(flow, thread, level, &step);

    thread->calls.count = level;
    thread->announced = MIN(thread->announced, level);
    if (thread->root == level)
        thread->root = NO_ROOT;
    if (level > 0)
        innermost(thread)->in_callees += is_measured ? duration : call.in_callees;
}

static void abandon_calls(struct flow *flow, struct thread_state *thread, size_t kept,
                          unsigned flags)
{
    while (thread->calls.count > kept)
        close_call(flow, thread, STEP_MISSING_RETURN, flags);
}

static void return_without_call(struct flow *flow, struct thread_state *thread, const char *name)
{
    const size_t level = thread->calls.count;
    if (level == 0)
        thread->base--;
    struct step step = {.kind = STEP_RETURN,
                        .flags = STEP_LACKS_CALL,
                        .moment = thread->last,
                        .name = name,
                        .began = level == 0 ? thread->unbroken_since : thread->last.time};
    if (step.moment.is_selected && (is_wanted(flow, thread, level) || matches_glob(flow, name)) &&
        step.moment.time - step.began >= flow->options.min_duration)
        emit(flow, thread, level, &step);
}

/* Stacks grow down, so a call whose frame lies below the present one is over. */
static size_t calls_above(const struct thread_state *thread, uint64_t frame)
{
    size_t count = thread->calls.count;
    while (count > 0 && thread->calls.items[count - 1].key < frame)
        count--;
    return count;
}

void flow_probed_call(struct flow *flow, struct flow_thread *thread, const struct step_time *moment,
                      const char *function, uint64_t frame)
{
    struct thread_state *const state = state_of(thread);
    const char *const name = intern(flow, function);
    abandon_calls(flow, state, calls_above(state, frame), 0);

    /* An open call with the same frame jumped here, unless its return may have gone unseen. */
    const struct open_call *top = innermost(state);
    while (top && top->key == frame &&
           (top->name == name || top->gaps != state->gaps ||
            state->calls.count > PROBED_RETURN_DEPTH)) {
        close_call(flow, state, STEP_MISSING_RETURN, 0);
        top = state->calls.count == PROBED_RETURN_DEPTH ? NULL : innermost(state);
    }
    advance(state, moment);
    open_call(flow, state, name, frame, top && top->key == frame ? top->tail_calls + 1 : 0);
}

void flow_probed_return(struct flow *flow, struct flow_thread *thread,
                        const struct step_time *moment, const char *function, uint64_t frame)
{
    struct thread_state *const state = state_of(thread);
    const char *const name = intern(flow, function);
    const struct open_call *const calls = state->calls.items;
    const size_t alive = calls_above(state, frame);
    size_t count = alive;
    while (count > 0 && calls[count - 1].key == frame && calls[count - 1].name != name)
        count--;
    const bool is_paired = count > 0 && calls[count - 1].key == frame;
    abandon_calls(flow, state, is_paired ? count : alive, 0);
    advance(state, moment);
    if (is_paired)
        close_call(flow, state, STEP_RETURN, 0);
    else
        return_without_call(flow, state, name);
}

void flow_traced_call(struct flow *flow, struct flow_thread *thread, const struct step_time *moment,
                      const char *function, uint64_t return_address)
{
    advance(state_of(thread), moment);
    open_call(flow, state_of(thread), intern(flow, function), return_address, 0);
}

void flow_traced_tail_call(struct flow *flow, struct flow_thread *thread,
                           const struct step_time *moment, const char *function)
{
    struct thread_state *const state = state_of(thread);
    advance(state, moment);
    const struct open_call caller = state->calls.count ? *innermost(state) : (struct open_call){0};
    if (caller.tail_calls == MAX_TAIL_CALLS)
        close_call(flow, state, STEP_RETURN, 0);
    open_call(flow, state, intern(flow, function), caller.key,
              MIN(caller.tail_calls + 1, MAX_TAIL_CALLS));
}

void flow_traced_return(struct flow *flow, struct flow_thread *thread,
                        const struct step_time *moment, const char *function, uint64_t target)
{
    struct thread_state *const state = state_of(thread);
    const char *const name = intern(flow, function);
    size_t count = target ? state->calls.count : 0;
    while (count > 0 && state->calls.items[count - 1].key != target)
        count--;
    /* A signal handler or a retpoline returns to where no call came from. */
    if (count == 0 && state->calls.count > 0 && innermost(state)->name == name)
        count = state->calls.count;
    if (count > 0)
        abandon_calls(flow, state, count, 0);
    advance(state, moment);
    if (count == 0) {
        return_without_call(flow, state, name);
        return;
    }
    const size_t ending = (size_t)innermost(state)->tail_calls + 1;
    for (size_t i = 0; i < MIN(ending, count); i++)
        close_call(flow, state, STEP_RETURN, 0);
    if (ending > count) /* and so does the unseen call that jumped to the first of them */
        state->base--;
}

void flow_detail(struct flow *flow, struct flow_thread *thread, struct step *step)
{
    struct thread_state *const state = state_of(thread);
    advance(state, &step->moment);
    step->moment = state->last;
    step->name = intern(flow, step->name);
    if (step->moment.is_selected && is_wanted(flow, state, state->calls.count))
        emit(flow, state, state->calls.count, step);
}

void flow_gap(struct flow *flow, struct flow_thread *thread, const struct step_time *moment,
              const char *cause, uint64_t address)
{
    struct thread_state *const state = state_of(thread);
    if (state->is_in_gap)
        return;
    /* Probes find their place again by the stack pointer, which a trace does not hold. */
    if (thread->identity.is_traced)
        abandon_calls(flow, state, 0, 0);
    announce(flow, state);
    advance(state, moment);
    struct step step = {
        .kind = STEP_GAP, .moment = state->last, .name = intern(flow, cause), .address = address};
    if (state->calls.count == 0) {
        step.flags = STEP_RESETS_DEPTH;
        state->base = 0;
    }
    state->gaps++;
    state->is_in_gap = true;
    if (moment->is_selected)
        emit(flow, state, state->calls.count, &step);
}

struct flow_thread *flow_thread(struct flow *flow, const struct thread_identity *identity)
{
    const uint64_t key = (uint64_t)identity->origin << 1 | identity->is_traced;
    const uint32_t known = map_get(&flow->thread_by_id, key, (uint32_t)identity->tid);
    if (known != MAP_MISSING) {
        struct thread_state *const thread = flow->threads.items[known];
        if (identity->born <= MAX(thread->last.time, thread->public.identity.born)) {
            if (identity->comm)
                thread->public.identity.comm = identity->comm;
            return &thread->public;
        }
        abandon_calls(flow, thread, 0, 0);
        ARRAY_FREE(&thread->calls);
    }
    const uint32_t index = (uint32_t)flow->threads.count;
    struct thread_state *const thread = malloc(sizeof *thread);
    if (!thread || !ARRAY_RESERVE(&flow->threads, 1) ||
        !map_put(&flow->thread_by_id, key, (uint32_t)identity->tid, index)) {
        free(thread);
        flow->failed = true;
        return NULL;
    }
    *thread =
        (struct thread_state){.public = {.index = index, .identity = *identity}, .root = NO_ROOT};
    flow->threads.items[flow->threads.count++] = thread;
    return &thread->public;
}

struct flow *flow_new(const struct flow_options *options)
{
    struct flow *const flow = calloc(1, sizeof *flow);
    if (flow)
        flow->options = *options;
    return flow;
}

int flow_finish(struct flow *flow)
{
    ARRAY_FOR_EACH(thread, &flow->threads)
        abandon_calls(flow, *thread, 0, STEP_IS_UNFINISHED);
    return flow->failed ? -ENOMEM : 0;
}

void flow_free(struct flow *flow)
{
    if (!flow)
        return;
    ARRAY_FOR_EACH(thread, &flow->threads) {
        ARRAY_FREE(&(*thread)->calls);
        free(*thread);
    }
    ARRAY_FREE(&flow->threads);
    map_free(&flow->thread_by_id);
    dictionary_free(&flow->names);
    ARRAY_FREE(&flow->claims);
    map_free(&flow->claim_by_function);
    free(flow);
}
