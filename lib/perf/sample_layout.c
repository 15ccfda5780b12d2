#include "lib/perf/sample_layout.h"

#define BRANCH_COUNTERS (1U << 19) /* since Linux 6.8 */
#define FIRST_UNKNOWN_PART (UINT64_C(1) << 25)
#define PAGE_SIZES (PERF_SAMPLE_DATA_PAGE_SIZE | PERF_SAMPLE_CODE_PAGE_SIZE)
#define READ_TIMES (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING)

static uint8_t place_word(struct sample_layout *layout, bool is_present)
{
    if (!is_present)
        return 0;
    layout->fixed_size += 8;
    return layout->fixed_size - 8;
}

static void place_members(struct sample_layout *layout, uint64_t format)
{
    const uint8_t times = (uint8_t)__builtin_popcountll(format & READ_TIMES);
    layout->group_words = (uint8_t)(format & PERF_FORMAT_GROUP ? 1 + times : 0);
    layout->member_words = (uint8_t)(format & PERF_FORMAT_GROUP ? 1 : 1 + times);
    if (format & PERF_FORMAT_ID)
        layout->member_id = layout->member_words++;
    if (format & PERF_FORMAT_LOST)
        layout->member_words++;
}

struct sample_layout sample_layout_of(const struct perf_event_attr *attributes)
{
    const uint64_t sample_type = attributes->sample_type;
    struct sample_layout layout = {.fixed_size = sizeof(struct perf_event_header)};
    place_word(&layout, sample_type & PERF_SAMPLE_IDENTIFIER);
    layout.ip = place_word(&layout, sample_type & PERF_SAMPLE_IP);
    layout.thread = place_word(&layout, sample_type & PERF_SAMPLE_TID);
    layout.time = place_word(&layout, sample_type & PERF_SAMPLE_TIME);
    layout.address = place_word(&layout, sample_type & PERF_SAMPLE_ADDR);
    place_word(&layout, sample_type & PERF_SAMPLE_ID);
    place_word(&layout, sample_type & PERF_SAMPLE_STREAM_ID);
    layout.cpu = place_word(&layout, sample_type & PERF_SAMPLE_CPU);
    layout.period = place_word(&layout, sample_type & PERF_SAMPLE_PERIOD);

    if (sample_type & PERF_SAMPLE_READ)
        place_members(&layout, attributes->read_format);
    if (sample_type & PERF_SAMPLE_BRANCH_STACK)
        layout.branch_words = attributes->branch_sample_type & BRANCH_COUNTERS ? 4 : 3;
    layout.has_branch_index = attributes->branch_sample_type & PERF_SAMPLE_BRANCH_HW_INDEX;
    if (sample_type & PERF_SAMPLE_REGS_USER)
        layout.register_count = (uint8_t)__builtin_popcountll(attributes->sample_regs_user);
    layout.has_callchain = sample_type & PERF_SAMPLE_CALLCHAIN;
    layout.has_payload = sample_type & PERF_SAMPLE_RAW;
    if (sample_type & PERF_SAMPLE_CGROUP && !(sample_type & PERF_SAMPLE_AUX) &&
        sample_type < FIRST_UNKNOWN_PART)
        layout.cgroup_from_end = (uint8_t)(8 + 8 * __builtin_popcountll(sample_type & PAGE_SIZES));
    layout.has_stack_dump = sample_type & PERF_SAMPLE_STACK_USER;
    layout.has_extras = layout.member_words || layout.register_count || layout.has_callchain ||
                        layout.has_stack_dump;
    return layout;
}

static struct cursor slice_words(struct cursor *rest, uint64_t count, size_t words_each)
{
    return cursor_slice(rest, MIN(count, UINT32_MAX) * words_each * 8);
}

static void parse_members(const struct sample_layout *layout, struct cursor *rest,
                          struct sample_extras *extras)
{
    struct cursor head = slice_words(rest, layout->group_words, 1);
    const uint64_t count = layout->group_words ? cursor_u64(&head) : 1;
    extras->members = slice_words(rest, count, layout->member_words).next;
    extras->member_count = rest->failed ? 0 : (uint32_t)count;
}

/* Each marker begins the frames of one context. Those of guests and hypervisors are left out. */
void sample_split_callchain(struct cursor chain, uint64_t *scratch, struct stored_sample *sample)
{
    const size_t count = chain.left / 8;
    const uint64_t *frames = scratch ? scratch : (const void *)chain.next;
    for (size_t i = 0; scratch && i < count; i++)
        scratch[i] = cursor_u64(&chain);
    sample->kernel_stack = sample->user_stack = (struct stack){0};
    uint64_t context = (uint64_t)(sample->in_kernel ? PERF_CONTEXT_KERNEL : PERF_CONTEXT_USER);
    for (size_t i = 0; i < count;) {
        if (frames[i] >= (uint64_t)PERF_CONTEXT_MAX)
            context = frames[i++];
        const size_t first = i;
        while (i < count && frames[i] < (uint64_t)PERF_CONTEXT_MAX)
            i++;
        const struct stack stack = {frames + first, (uint32_t)(i - first)};
        if (context == (uint64_t)PERF_CONTEXT_KERNEL && sample->ip != GUEST_ADDRESS)
            sample->kernel_stack = stack;
        else if (context == (uint64_t)PERF_CONTEXT_USER)
            sample->user_stack = stack;
    }
}

/* A sample is kept without its registers and stack, if this part of it is not understood. */
static void parse_user_state(const struct sample_layout *layout, struct cursor rest,
                             struct sample_extras *extras)
{
    if (layout->branch_words) {
        const uint64_t count = cursor_u64(&rest);
        slice_words(&rest, layout->has_branch_index, 1);
        slice_words(&rest, count, layout->branch_words);
    }
    const uint64_t abi = cursor_u64(&rest);
    const struct cursor registers = slice_words(&rest, abi ? layout->register_count : 0, 1);
    const struct cursor room = cursor_slice(&rest, layout->has_stack_dump ? cursor_u64(&rest) : 0);
    const uint64_t filled = room.left ? cursor_u64(&rest) : 0;
    if (rest.failed)
        return;
    extras->abi = (uint32_t)abi;
    extras->registers = (struct bytes){registers.next, registers.left};
    extras->stack = (struct bytes){room.next, (size_t)MIN(filled, room.left)};
}

void sample_parse_extras(const struct sample_layout *layout, struct cursor *rest,
                         struct stored_sample *sample, struct sample_extras *extras)
{
    *extras = (struct sample_extras){0};
    if (layout->member_words)
        parse_members(layout, rest, extras);
    if (layout->has_callchain)
        extras->callchain = slice_words(rest, cursor_u64(rest), 1);
    if (layout->has_payload)
        sample_parse_payload(rest, sample);
    if (layout->register_count)
        parse_user_state(layout, *rest, extras);
}
