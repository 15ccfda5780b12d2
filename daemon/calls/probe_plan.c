#include "daemon/calls/probe_plan.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>

#include "daemon/log.h"
#include "daemon/symbols/symbolizer.h"
#include "lib/base/cleanup.h"

/* Aliases and skipped functions match too, and do not count towards the limit. */
#define MAX_MATCHES ((size_t)16 * PROBE_MAX_FUNCTIONS)

/*
 * A return probe replaces the return address. That breaks code that is reached by a jump with none
 * on the stack, that reads or saves its own, or that returns twice or on another stack.
 */
static const char *const unsafe_functions[] = {
    "*.cold",     "*.cold.*",     "_start",      "_dl_start_user", "_dl_runtime_*",
    "__restore*", "__x86*thunk*", "_Unwind_*",   "__cxa_throw",    "__cxa_rethrow",
    "*setjmp",    "*longjmp*",    "*getcontext", "*setcontext",    "*swapcontext",
    "*vfork",     "clone",        "__clone*",    "clone3",         "__start_context",
    "dlopen",     "dlmopen",      "dlsym",       "dlvsym",         "*mcount",
    "__fentry__", "__morestack",  "backtrace",   "__backtrace",
};

/* One line, cut apart in place. */
struct request {
    char *binary;
    char *glob;
    char *terms; /* or NULL */
};

static int parse_request(char *line, struct request *request, struct error *error)
{
    *request = (struct request){.binary = line};
    const size_t length = strlen(line);
    if (length > 0 && line[length - 1] == '/') {
        line[length - 1] = '\0';
        char *const slash = strrchr(line, '/');
        if (slash) {
            *slash = '\0';
            request->terms = slash + 1;
        }
    }
    const char *const base_name = strrchr(line, '/');
    char *const colon = strchr(base_name ? base_name : line, ':');
    if (!colon || colon == line || !colon[1])
        return error_set(error, -EINVAL,
                         "write BINARY:GLOB, such as ./server:parse_* or ./server:*/time=0/");
    *colon = '\0';
    request->glob = colon + 1;
    return 0;
}

static int apply_terms(struct probe_plan *plan, const char *terms, struct error *error)
{
    if (plan->terms_text)
        return strcmp(plan->terms_text, terms) == 0
                   ? 0
                   : error_set(error, -EINVAL,
                               "its terms differ from /%s/, and a recorder's calls share theirs",
                               plan->terms_text);
    struct event_spec *const event = &plan->terms;
    const int result = event_spec_apply_terms(event, terms, error);
    if (result < 0)
        return result;
    if (event->has_rate || event->has_address || event->filter || event->is_named ||
        event->dropped_fields.count > 0 || event->stack_size > 0)
        return error_set(error, -EINVAL, "calls take only time, call-graph=fp and max-stack");
    plan->terms_text = strdup(terms);
    return plan->terms_text ? 0 : error_no_memory(error);
}

/* Why the function cannot be probed, or NULL. */
static const char *obstacle(const struct elf_function *function, const struct function_list *list)
{
    if (function->is_indirect)
        return "it only chooses an implementation (IFUNC); probe that instead";
    bool is_unsafe = function->offset == list->entry_offset;
    for (size_t i = 0; i < COUNT_OF(unsafe_functions); i++)
        is_unsafe |= fnmatch(unsafe_functions[i], function->name, 0) == 0;
    return is_unsafe ? "a return probe would break it" : NULL;
}

static int refuse_too_many(struct error *error)
{
    return error_set(error, -E2BIG,
                     "more than %d functions match, which is a recorder's limit: narrow the glob",
                     PROBE_MAX_FUNCTIONS);
}

static int add_probe(struct probe_plan *plan, struct probe probe, const char *name,
                     struct error *error)
{
    ARRAY_FOR_EACH(known, &plan->probes)
        if (known->device == probe.device && known->inode == probe.inode &&
            known->offset == probe.offset)
            return 0;
    if (plan->probes.count == PROBE_MAX_FUNCTIONS)
        return refuse_too_many(error);
    probe.name = strdup(name);
    if (probe.name && ARRAY_PUSH(&plan->probes, probe))
        return 0;
    free(probe.name);
    return error_no_memory(error);
}

static int add_functions(struct probe_plan *plan, struct probe place,
                         const struct function_list *list, struct error *error)
{
    const struct elf_function *const functions = list->functions.items;
    const char *skipped = NULL;
    const char *reason = NULL;
    size_t places = 0;
    size_t skips = 0;
    for (size_t first = 0, next = 0; first < list->functions.count; first = next, places++) {
        const struct elf_function *best = &functions[first];
        const char *found = NULL;
        for (; next < list->functions.count && functions[next].offset == best->offset; next++) {
            found = found ? found : obstacle(&functions[next], list);
            if (elf_function_is_preferred(&functions[next], best))
                best = &functions[next];
        }
        place.offset = best->offset;
        const int result = found ? 0 : add_probe(plan, place, best->name, error);
        if (result < 0)
            return result;
        if (found && skips++ == 0) {
            skipped = best->name;
            reason = found;
        }
    }
    if (places == 0)
        return error_set(error, -ENOENT,
                         "no function matches: the glob is for the names that nm shows, which are "
                         "mangled in C++ and Rust, and a stripped file needs its debug file");
    if (skips == places)
        return error_set(error, -EINVAL, "%s cannot be probed: %s", skipped, reason);
    if (skips > 0)
        log_info("calls: skipping %zu of %zu functions, such as %s: %s", skips, places, skipped,
                 reason);
    return 0;
}

static int add_line(struct probe_plan *plan, const char *line, struct symbolizer *symbolizer,
                    struct error *error)
{
    CLEANUP(free_pointer) char *text = strdup(line);
    if (!text || !ARRAY_RESERVE(&plan->binaries, 1))
        return error_no_memory(error);
    struct request request;
    int result = parse_request(text, &request, error);
    if (result == 0 && request.terms)
        result = apply_terms(plan, request.terms, error);
    if (result < 0)
        return result;

    CLEANUP(free_pointer) char *path = realpath(request.binary, NULL);
    const int binary = path ? open(path, O_PATH | O_CLOEXEC) : -1;
    if (binary >= 0)
        plan->binaries.items[plan->binaries.count++] = binary;
    struct stat status;
    if (binary < 0 || fstat(binary, &status) < 0)
        return error_set_errno(error, -errno, "cannot open %s", request.binary);

    CLEANUP(function_list_release) struct function_list list = {0};
    result = symbolizer_list_functions(symbolizer, path, request.glob, MAX_MATCHES, &list, error);
    if (list.is_go)
        return error_set(error, -ENOTSUP,
                         "%s is a Go program, and Go moves its stacks, so return probes would "
                         "crash it: sample it instead",
                         path);
    if (result < 0)
        return result == -E2BIG ? refuse_too_many(error) : result;
    const struct probe place = {.binary = binary, .device = status.st_dev, .inode = status.st_ino};
    result = add_functions(plan, place, &list, error);
    if (result == 0 && list.uses_exceptions)
        log_warning("calls: %s uses exceptions, and one that is thrown through a probed function "
                    "ends the program",
                    path);
    return result;
}

int probe_plan_make(struct probe_plan *plan, const text_list *lines, struct symbolizer *symbolizer,
                    struct error *error)
{
    plan->terms.time_resolution = 1;
    ARRAY_FOR_EACH(line, lines) {
        const int result = add_line(plan, *line, symbolizer, error);
        if (result < 0)
            return error_prefix(error, result, "calls %s", *line);
    }
    return 0;
}

void probe_plan_release(struct probe_plan *plan)
{
    ARRAY_FOR_EACH(probe, &plan->probes)
        free(probe->name);
    ARRAY_FREE(&plan->probes);
    ARRAY_FOR_EACH(binary, &plan->binaries)
        close(*binary);
    ARRAY_FREE(&plan->binaries);
    event_spec_release(&plan->terms);
    free(plan->terms_text);
}
