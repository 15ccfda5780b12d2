/* Any text parses or is refused, and each event's own spelling means that event again. */
#include "lib/base/cleanup.h"
#include "tests/unit/scratch.c" /* NOLINT(bugprone-suspicious-include): a fuzzer is one file */

static void check_spelling(const struct event_spec *event)
{
    CLEANUP(event_list_release) struct event_list again = {0};
    if (event_list_parse(&again, event->spelling, EVENT_USE_SAMPLED, "", scratch_event_roots(),
                         NULL) == 0 &&
        (again.count != 1 || again.items->attr.type != event->attr.type ||
         again.items->attr.config != event->attr.config))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    CLEANUP(free_pointer) char *text = strndup((const char *)data, size);
    CLEANUP(event_list_release) struct event_list list = {0};
    struct error error;
    if (event_list_parse(&list, text, (enum event_use)(size % (EVENT_USE_COUNTER + 1)), "fuzz",
                         scratch_event_roots(), &error) == 0)
        event_list_name(&list, NULL, &error);
    ARRAY_FOR_EACH(event, &list)
        check_spelling(event);
    return 0;
}
