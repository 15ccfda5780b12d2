/*
 * The input is a recording whose blocks are not compressed. It is scanned as it is, and then read
 * by the commands with its checksums, tags and indexes made valid, so that the decoders are
 * reached.
 */
#include <stdio.h>
#include <sys/mman.h>

#include "client/cli/command.h"
#include "lib/base/cleanup.h"
#include "lib/base/cursor.h"
#include "lib/base/io.h"
#include "lib/trim/trim.h"

/* The first byte of the input chooses one. */
static const struct {
    const struct command *command;
    const char *options[4];
} uses[] = {
    {&command_dump, {"--json"}},
    {&command_dump, {NULL}},
    {&command_info, {NULL}},
    {&command_verify, {NULL}},
    {&command_report, {"--sort=unit,comm,dso,symbol"}},
    {&command_report, {"--off-cpu"}},
    {&command_report, {"--ref-stacks"}},
    {&command_flame, {"-o", "/dev/null"}},
    {&command_stat, {"--per-cpu"}},
    {&command_sched, {"--timeline"}},
    {&command_calls, {NULL}},
    {&command_calls, {"--summary"}},
    {&command_export, {"--format=perf", "-o", "/dev/null"}},
    {&command_export, {"--format=pprof", "-o", "/dev/null"}},
    {&command_export, {"--format=trace-json", "-o", "/dev/null"}},
    {&command_export, {"--format=clickhouse", "-o", "/dev/null"}},
    {&command_export, {"--format=clickhouse", "--wall", "-o/dev/null"}},
    {&command_report, {"--wall"}},
    {&command_dump, {"--waits", "--json"}},
    {&command_explain, {"--min=1ms"}},
    {&command_explain, {"--json", "--comm=*"}},
};

static void make_valid(struct cursor in, struct buffer *out)
{
    uint32_t index = 0;
    recording_append_header(out);
    cursor_take(&in, RECORDING_HEADER_SIZE);
    while (in.left >= BLOCK_HEADER_SIZE) {
        struct block_summary summary;
        cursor_take(&in, 4);
        summary.type = cursor_u8(&in) % (BLOCK_CHECKPOINT + 2);
        cursor_take(&in, 1);
        summary.lane = cursor_u16(&in) % BLOCK_MAX_LANES;
        cursor_take(&in, 12);
        const size_t claimed = cursor_u32(&in);
        summary.samples = cursor_u32(&in);
        summary.time_min = cursor_u64(&in);
        summary.time_max = cursor_u64(&in);
        cursor_take(&in, 8);
        const size_t size = MIN(claimed, in.left);
        if (summary.type == BLOCK_SEGMENT || summary.type == BLOCK_WINDOW ||
            summary.type == BLOCK_FILE_END)
            index = 0;
        block_append(out, &summary, 1, index++, (struct bytes){cursor_take(&in, size), size});
    }
}

static int store(struct bytes contents)
{
    const int descriptor = memfd_create("recording", 0);
    if (io_write_all(descriptor, contents.data, contents.size) < 0)
        abort();
    return descriptor;
}

/* The daemon trims the segments of its own files, which anything may have happened to. */
static void trim_to_second_halves(int descriptor)
{
    CLEANUP(recording_index_release) struct recording_index index = {0};
    CLEANUP(buffer_free) struct buffer out = {0};
    uint64_t samples;
    recording_scan(descriptor, SCAN_HEADERS, &index, NULL);
    ARRAY_FOR_EACH(segment, &index.segments) {
        const struct bounds window = {segment->start.time / 2 + segment->ended / 2, segment->ended};
        trim_segment(descriptor, segment, window, &out, &samples);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    CLEANUP(close_descriptor) int as_given = store((struct bytes){data, size});
    CLEANUP(recording_index_release) struct recording_index index = {0};
    recording_scan(as_given, SCAN_PAYLOADS, &index, NULL);
    if (size == 0)
        return 0;

    CLEANUP(buffer_free) struct buffer valid = {0};
    make_valid(cursor_over(data, size), &valid);
    CLEANUP(close_descriptor) int descriptor = store(buffer_bytes(&valid));
    trim_to_second_halves(descriptor);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);

    const size_t use = data[0] % COUNT_OF(uses);
    const char *words[7] = {uses[use].command->name, path};
    memcpy(words + 2, uses[use].options, sizeof uses[use].options);
    struct error error;
    CLEANUP(invocation_release) struct invocation invocation = {.command = uses[use].command};
    if (command_parse(&invocation, (char *const *)words, 0, &error) != 0)
        abort();
    invocation.command->run(&invocation, &error);
    return 0;
}
