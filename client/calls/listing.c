#include "client/calls/listing.h"

#include <inttypes.h>

#include "client/cli/text.h"
#include "lib/base/quantity.h"

#define INDENT 2
#define MAX_INDENTED_DEPTH 128 /* deeper lines say their depth instead */
#define DATE_SIZE (sizeof "2026-03-01 " - 1)
#define CLOCK_SIZE ((int)sizeof "03:12:00.091200400" - 1)

static const char *const kind_names[] = {
    [STEP_CALL] = "call",
    [STEP_RETURN] = "return",
    [STEP_GAP] = "gap",
    [STEP_BRANCH] = "branch",
    [STEP_INSTRUCTION] = "instruction",
    [STEP_MISSING_RETURN] = "missing-return",
};

struct code_text {
    char text[2 * INSTRUCTION_MAX_SIZE + 1];
};

static struct code_text code_text(const struct step *step)
{
    struct code_text code = {0};
    for (size_t i = 0; i < step->code_size; i++)
        snprintf(code.text + 2 * i, sizeof code.text - 2 * i, "%02x", step->code[i]);
    return code;
}

static void put_flag(struct json_writer *json, const struct step *step, unsigned flag,
                     const char *key)
{
    if (step->flags & flag)
        json_put_bool(json, key, true);
}

static void print_json(struct json_writer *json, const struct step *step)
{
    const struct thread_identity *const thread = &step->thread->identity;
    json_begin_object(json, NULL);
    json_put_text(json, "event", kind_names[step->kind]);
    json_put_text(json, step->kind == STEP_GAP ? "cause" : "function", step->name);
    json_put_signed(json, "depth", step->depth);
    json_put_text(json, "host", thread->host);
    json_put_text(json, "recorder", thread->recorder);
    if (thread->pid >= 0)
        json_put_signed(json, "pid", thread->pid);
    if (thread->tid >= 0)
        json_put_signed(json, "tid", thread->tid);
    json_put_text(json, "comm", thread->comm);
    if (step->moment.cpu >= 0)
        json_put_signed(json, "cpu", step->moment.cpu);
    json_put_unsigned(json, "time", step->moment.time);
    json_put_wall(json, "wall", step->moment.wall);
    json_put_bool(json, "exact", !(step->flags & STEP_IS_ESTIMATE));
    if (step_has_duration(step))
        json_put_unsigned(json, "duration", step->moment.time - step->began);
    if (step->address)
        json_put_address(json, "ip", step->address);
    if (step->target)
        json_put_address(json, "target", step->target);
    if (step->code_size)
        json_put_text(json, "code", code_text(step).text);
    put_flag(json, step, STEP_IS_TAIL, "tail");
    put_flag(json, step, STEP_LACKS_CALL, "missing_call");
    put_flag(json, step, STEP_SPANS_GAP, "spans_gap");
    put_flag(json, step, STEP_IS_UNFINISHED, "unfinished");
    json_end_object(json);
}

static void print_heading(const struct listing *listing, const struct step *step)
{
    const struct thread_identity *const thread = &step->thread->identity;
    if (listing->thread)
        putchar('\n');
    if (thread->tid < 0)
        printf("Threads that are not known");
    else
        text_print(stdout, "Thread %" PRId32 " (%s) of process %" PRId32, thread->tid,
                   thread->comm ? thread->comm : "?", thread->pid);
    text_print(stdout, " on %s, by %s in recorder %s, from %s\n", thread->host,
               thread->is_traced ? "Intel PT" : "uprobes", thread->recorder,
               text_time(step->moment.wall, 0, listing->utc).text);
    printf("%-*s  CPU    DURATION  FLOW\n", CLOCK_SIZE, "TIME");
}

static const char *remark(const struct step *step)
{
    if (step->kind == STEP_MISSING_RETURN)
        return step->flags & STEP_IS_UNFINISHED ? "  (missing: none by the end)" : "  (missing)";
    if (step->flags & STEP_LACKS_CALL)
        return "  (its call is missing)";
    if (step->flags & STEP_SPANS_GAP)
        return "  (across a gap)";
    return step->flags & STEP_IS_TAIL ? "  (tail call)" : "";
}

static void print_flow(const struct step *step)
{
    if (step->kind == STEP_GAP && step->address)
        text_print(stdout, "--- gap: %s at 0x%" PRIx64 " ---\n", step->name, step->address);
    else if (step->kind == STEP_GAP)
        text_print(stdout, "--- gap: %s ---\n", step->name);
    else if (step->kind == STEP_INSTRUCTION)
        text_print(stdout, "0x%" PRIx64 "  %-16s  %s\n", step->address, code_text(step).text,
                   step->name);
    else if (step->kind == STEP_BRANCH && step->target)
        text_print(stdout, "branch 0x%" PRIx64 " to 0x%" PRIx64 "  %s\n", step->address,
                   step->target, step->name);
    else if (step->kind == STEP_BRANCH)
        text_print(stdout, "branch 0x%" PRIx64 " out of the trace  %s\n", step->address,
                   step->name);
    else
        text_print(stdout, "%s %s%s\n", step->kind == STEP_CALL ? "call" : "return", step->name,
                   remark(step));
}

static void print_text(const struct listing *listing, const struct step *step)
{
    if (step->thread != listing->thread)
        print_heading(listing, step);
    char cpu[16] = "-";
    if (step->moment.cpu >= 0)
        snprintf(cpu, sizeof cpu, "%" PRId32, step->moment.cpu);
    char duration[sizeof(struct quantity) + 1] = "";
    if (step_has_duration(step))
        snprintf(duration, sizeof duration, "%s%s", step->flags & STEP_IS_ESTIMATE ? "~" : "",
                 quantity_duration(step->moment.time - step->began).text);
    const struct time_text time = text_time(step->moment.wall, 9, listing->utc);
    printf("%-*.*s  %3s  %10s  %*s", CLOCK_SIZE, CLOCK_SIZE,
           step->kind == STEP_MISSING_RETURN ? "" : time.text + DATE_SIZE,
           step->kind == STEP_MISSING_RETURN ? "" : cpu, duration,
           INDENT * MIN(step->depth, MAX_INDENTED_DEPTH), "");
    if (step->depth > MAX_INDENTED_DEPTH)
        printf("[%" PRId32 "] ", step->depth);
    print_flow(step);
}

void listing_add(void *context, const struct step *step)
{
    struct listing *listing = context;
    /* Instructions stand one deeper than the call that they are in. */
    const bool is_detail = step->kind == STEP_BRANCH || step->kind == STEP_INSTRUCTION;
    if (step->kind != STEP_GAP && step->depth > 0 &&
        (uint64_t)step->depth - is_detail >= listing->max_depth)
        return;
    if (listing->json)
        print_json(listing->json, step);
    else
        print_text(listing, step);
    listing->thread = step->thread;
}
