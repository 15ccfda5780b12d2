#include "client/report/advice.h"

#define DEFAULT_MAX_STACK 127 /* the kernel's */
#define MAX_STACK_TERM "max-stack="

enum cut_cause advice_find_cut_cause(const struct origin *origin,
                                     const struct event_description *event, uint32_t depth)
{
    /* An event without stacks has borrowed the reference's. */
    ARRAY_FOR_EACH(other, &origin->stream->events)
        if (!(event->flags & EVENT_HAS_STACK) && other->flags & EVENT_IS_REFERENCE)
            event = other;
    const char *term = event->spelling ? strstr(event->spelling, MAX_STACK_TERM) : NULL;
    const char *limit = term ? term + strlen(MAX_STACK_TERM)
                             : stream_attribute(origin->stream, MAX_STACK_ATTRIBUTE);
    if (event->flags & EVENT_IS_UNWOUND)
        return CUT_BY_UNWINDING;
    if (depth != (limit ? strtoul(limit, NULL, 10) : DEFAULT_MAX_STACK))
        return CUT_BY_CODE;
    return term ? CUT_BY_TERM : CUT_BY_SYSCTL;
}

const char *advice_on_stacks(const uint64_t cuts[CUT_CAUSES])
{
    static const char *const remedies[CUT_CAUSES] = {
        [CUT_BY_CODE] = "Build with frame pointers, or record with call-graph=dwarf.",
        [CUT_BY_SYSCTL] = ("They are deeper than the kernel records: stop all recording, and raise "
                           "kernel.perf_event_max_stack."),
        [CUT_BY_TERM] = "They are deeper than the event's max-stack: raise that.",
        [CUT_BY_UNWINDING] = "Raise stack-size, or lower the frequency.",
    };
    enum cut_cause commonest = CUT_BY_CODE;
    for (enum cut_cause cause = 0; cause < CUT_CAUSES; cause++)
        if (cuts[cause] > cuts[commonest])
            commonest = cause;
    return remedies[commonest];
}

enum unnamed_cause advice_find_unnamed_cause(const struct frame *frame)
{
    const struct module_note *module = frame->function->dso ? frame->module : NULL;
    if (frame->function->in_kernel)
        return module && module->kind == MODULE_BPF ? UNNAMED_BPF : UNNAMED_KERNEL;
    if (!module)
        return UNNAMED_UNMAPPED;
    if (module->kind == MODULE_JIT || module->kind == MODULE_ANONYMOUS)
        return UNNAMED_JIT;
    if (module->kind == MODULE_VDSO)
        return UNNAMED_VDSO;
    return module->build_id.size > 0 ? UNNAMED_FILE : UNNAMED_FILE_WITHOUT_ID;
}

const char *advice_on_names(const struct reader *reader, enum unnamed_cause cause)
{
    static const char *const remedies[] = {
        [UNNAMED_UNMAPPED] = "These are usually the ends of broken stacks.",
        [UNNAMED_KERNEL] = "Record with symbols = on, and with CAP_SYSLOG.",
        [UNNAMED_BPF] = "Record with symbols = on, and load the BPF program after that begins.",
        [UNNAMED_JIT] =
            "Record with symbols = on, and have any JIT but Java's write /tmp/perf-PID.map.",
        [UNNAMED_VDSO] = "It is the kernel's code for reading clocks.",
        [UNNAMED_FILE] = "Give its debug file with --symbols DIR.",
        [UNNAMED_FILE_WITHOUT_ID] =
            "No build id is known for it, so record an unstripped copy, with symbols = on.",
    };
    size_t count;
    struct origin *const *origins = reader_origins(reader, &count);
    const bool is_imported = count > 0 && stream_attribute(origins[0]->stream, "imported-from");
    if (is_imported && (cause == UNNAMED_KERNEL || cause == UNNAMED_BPF))
        return "Import as root on the host that recorded, before it reboots.";
    return remedies[cause];
}
