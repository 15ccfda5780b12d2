/* Any text as a time, a filter, a sort key, a cgroup's path and a mangled name. */
#include "client/cli/time_option.h"
#include "client/read/cgroup_path.h"
#include "client/read/demangle.h"
#include "client/read/filter.h"
#include "lib/base/cleanup.h"

static void try_selection(const struct selection *selection, const char *comm)
{
    static char name[] = "args";
    static struct field field = {.name = name, .place = FIELD_ARRAY, .size = 16, .element_size = 8};
    static const struct event_description description = {.fields = {&field, 1, 1}};
    struct event event = {
        .name = "a", .recorder = "r", .label = "r/a", .description = &description};
    const struct sample sample = {.origin = &(struct origin){.stream = &(struct stream){0}},
                                  .event = &event,
                                  .description = &description,
                                  .comm = comm,
                                  .process = &(struct process_info){0},
                                  .values = (const union field_value[2]){{1}, {2}}};
    struct filter *filter = NULL;
    struct error error;
    if (filter_new(&filter, selection, (struct event *[]){&event}, 1, true, &error) == 0)
        filter_accepts(filter, &sample);
    filter_free(filter);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    CLEANUP(free_pointer) char *text = strndup((const char *)data, size);
    struct time_option time;
    struct error error;
    time_option_parse(text, INT64_C(1772355600000000000), &time, &error);

    const struct word_list list = {(const char *[]){text}, 1, 1};
    try_selection(&(struct selection){.where = list}, "name");
    try_selection(&(struct selection){.cpus = list}, NULL);
    try_selection(&(struct selection){.comms = list, .events = list}, "name");

    struct cgroup_names names;
    char demangled[DEMANGLED_MAX_SIZE];
    cgroup_path_parse(text, &names);
    demangle(text, demangled);
    return 0;
}
