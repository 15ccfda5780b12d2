#include "daemon/drain/sample_layout.h"

#include <errno.h>

#define KNOWN_PARTS                                                                                \
    (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |                \
     PERF_SAMPLE_ADDR | PERF_SAMPLE_PERIOD | PERF_SAMPLE_READ | PERF_SAMPLE_CALLCHAIN |            \
     PERF_SAMPLE_RAW | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER | PERF_SAMPLE_CGROUP)

static uint8_t place_word(struct sample_layout *layout, bool is_present)
{
    if (!is_present)
        return 0;
    layout->fixed_size += 8;
    return layout->fixed_size - 8;
}

int sample_layout_init(struct sample_layout *layout, const struct perf_event_attr *attributes)
{
    const uint64_t parts = attributes->sample_type;
    if ((parts & ~(uint64_t)KNOWN_PARTS) || !(parts & PERF_SAMPLE_IDENTIFIER) ||
        !(parts & (PERF_SAMPLE_TID | PERF_SAMPLE_RAW)))
        return -EINVAL;

    *layout = (struct sample_layout){.fixed_size = SAMPLE_MIN_SIZE};
    layout->ip = place_word(layout, parts & PERF_SAMPLE_IP);
    layout->thread = place_word(layout, parts & PERF_SAMPLE_TID);
    layout->time = place_word(layout, parts & PERF_SAMPLE_TIME);
    layout->address = place_word(layout, parts & PERF_SAMPLE_ADDR);
    layout->period = place_word(layout, parts & PERF_SAMPLE_PERIOD);

    if (parts & PERF_SAMPLE_READ)
        layout->member_words = attributes->read_format & PERF_FORMAT_LOST ? 3 : 2;
    if (parts & PERF_SAMPLE_REGS_USER)
        layout->register_count = (uint8_t)__builtin_popcountll(attributes->sample_regs_user);
    layout->has_callchain = parts & PERF_SAMPLE_CALLCHAIN;
    layout->has_payload = parts & PERF_SAMPLE_RAW;
    layout->has_cgroup = parts & PERF_SAMPLE_CGROUP;
    layout->has_stack_dump = parts & PERF_SAMPLE_STACK_USER;
    layout->has_extras = layout->member_words || layout->register_count || layout->has_callchain ||
                         layout->has_stack_dump;
    return 0;
}

static const uint64_t *take_words(struct cursor *rest, uint64_t count, size_t words_each)
{
    if (count > rest->left)
        cursor_fail(rest);
    return (const void *)cursor_take(rest, count * words_each * 8);
}

static void parse_group(const struct sample_layout *layout, struct cursor *rest,
                        struct sample_extras *extras)
{
    const uint64_t count = cursor_u64(rest);
    take_words(rest, 2, 1); /* the times enabled and running */
    extras->members = take_words(rest, count, layout->member_words);
    extras->member_count = rest->failed ? 0 : (uint32_t)count;
}

/* Each marker begins the frames of one context. Those of guests and hypervisors are left out. */
static void parse_callchain(struct cursor *rest, struct stored_sample *sample)
{
    const uint64_t count = cursor_u64(rest);
    const uint64_t *frames = take_words(rest, count, 1);
    sample->kernel_stack = sample->user_stack = (struct stack){0};
    for (uint64_t i = 0; !rest->failed && i < count;) {
        const uint64_t context = frames[i++];
        const uint64_t first = i;
        while (i < count && frames[i] < (uint64_t)PERF_CONTEXT_MAX)
            i++;
        const struct stack stack = {frames + first, (uint32_t)(i - first)};
        if (context == (uint64_t)PERF_CONTEXT_KERNEL)
            sample->kernel_stack = stack;
        else if (context == (uint64_t)PERF_CONTEXT_USER)
            sample->user_stack = stack;
    }
}

static void parse_registers(const struct sample_layout *layout, struct cursor *rest,
                            struct sample_extras *extras)
{
    extras->abi = (uint32_t)cursor_u64(rest);
    const size_t size = extras->abi == PERF_SAMPLE_REGS_ABI_NONE ? 0 : layout->register_count * 8U;
    extras->registers = (struct bytes){cursor_take(rest, size), size};
}

static void parse_stack_dump(struct cursor *rest, struct sample_extras *extras)
{
    const uint64_t room = cursor_u64(rest);
    const uint8_t *data = cursor_take(rest, room);
    const uint64_t filled = room ? cursor_u64(rest) : 0;
    extras->stack = (struct bytes){data, (size_t)MIN(filled, room)};
}

void sample_parse_extras(const struct sample_layout *layout, struct cursor *rest,
                         struct stored_sample *sample, struct sample_extras *extras)
{
    *extras = (struct sample_extras){0};
    if (layout->member_words)
        parse_group(layout, rest, extras);
    if (layout->has_callchain)
        parse_callchain(rest, sample);
    if (layout->has_payload)
        sample_parse_payload(rest, sample);
    if (layout->register_count)
        parse_registers(layout, rest, extras);
    if (layout->has_stack_dump)
        parse_stack_dump(rest, extras);
}
