/* Values that name something on the host: groups, scopes, CPUs, pressure files and events. */
#include <errno.h>
#include <fnmatch.h>
#include <grp.h>

#include "daemon/config/event_kinds.h"
#include "daemon/config/values.h"
#include "lib/base/cleanup.h"
#include "lib/base/clock.h"

enum {
    MAX_CPUS = 8192,
    MAX_LABEL = 1024,
};

static int parse_group(const struct assignment *assignment)
{
    struct group_config *group = assignment->field;
    uint64_t number;
    if (!term_parse_integer(assignment->text, &number) || number >= NO_GROUP) {
        const struct group *entry = getgrnam(assignment->text);
        if (!entry)
            return error_set(assignment->error, -EINVAL,
                             "there is no group '%s': create it with groupadd, or name another",
                             assignment->text);
        number = entry->gr_gid;
    }
    group->id = (gid_t)number;
    return value_replace_text(&group->name, assignment->text, assignment->error);
}

const struct value_type value_group = {parse_group, value_print_text};

static int parse_label(const struct assignment *assignment)
{
    struct config *config = assignment->section;
    const char *key = assignment->setting->name + strlen(assignment->setting->key->name);
    if (!*key || key[strspn(key, "abcdefghijklmnopqrstuvwxyz0123456789_-./")])
        return error_set(assignment->error, -EINVAL,
                         "name a label with letters, digits and _-./, as in label.role");
    if (config->labels.count == CONFIG_MAX_LABELS || strlen(key) > MAX_LABEL ||
        strlen(assignment->text) > MAX_LABEL)
        return error_set(assignment->error, -EINVAL,
                         "there can be at most %d labels, of up to %d bytes", CONFIG_MAX_LABELS,
                         MAX_LABEL);
    if (!ARRAY_PUSH(&config->labels, (struct label){0}))
        return error_no_memory(assignment->error);
    struct label *label = &config->labels.items[config->labels.count - 1];
    label->key = strdup(key);
    label->value = strdup(assignment->text);
    return label->key && label->value ? 0 : error_no_memory(assignment->error);
}

static void print_labels(const struct key *key, const void *field, FILE *out)
{
    const struct config *config = (const void *)((const char *)field - key->offset);
    ARRAY_FOR_EACH(label, &config->labels) {
        fputs(key->name, out);
        value_print_line(label->key, label->value, out);
    }
}

const struct value_type value_label = {parse_label, print_labels};

static int parse_scope(const struct assignment *assignment)
{
    static const char *const kinds[] = {[SCOPE_SYSTEM] = "system",
                                        [SCOPE_CGROUP] = "cgroup:",
                                        [SCOPE_UNIT] = "unit:",
                                        [SCOPE_PID] = "pid:",
                                        [SCOPE_COMMAND] = "command"};
    struct scope_config *scope = assignment->field;
    for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
        const size_t length = strlen(kinds[kind]);
        if (strncasecmp(assignment->text, kinds[kind], length) != 0)
            continue;
        const char *target = assignment->text + length + strspn(assignment->text + length, " \t");
        uint64_t pid = 0;
        if ((kinds[kind][length - 1] == ':') != (*target != '\0') ||
            (kind == SCOPE_UNIT && strchr(target, '/')) ||
            (kind == SCOPE_PID && (!term_parse_integer(target, &pid) || !pid || pid > INT32_MAX)))
            break;
        char *text;
        if (asprintf(&text, "%s%s", kinds[kind], target) < 0)
            return error_no_memory(assignment->error);
        free(scope->text);
        *scope = (struct scope_config){(enum scope_kind)kind, text, text + length, (pid_t)pid};
        return 0;
    }
    return error_set(assignment->error, -EINVAL,
                     "'%s' is not system, cgroup:PATH, unit:NAME, pid:NUMBER or command",
                     assignment->text);
}

static void print_scope(const struct key *key, const void *field, FILE *out)
{
    value_print_line(key->name, ((const struct scope_config *)field)->text, out);
}

const struct value_type value_scope = {parse_scope, print_scope};

static bool take_cpu(const char **text, unsigned long *cpu)
{
    char *end;
    *text += strspn(*text, " \t");
    if (!strspn(*text, "0123456789"))
        return false;
    *cpu = strtoul(*text, &end, 10);
    *text = end + strspn(end, " \t");
    return *cpu < MAX_CPUS;
}

static int parse_cpus(const struct assignment *assignment)
{
    struct recorder_config *recorder = assignment->section;
    ARRAY_FREE(&recorder->cpus);
    if (strcasecmp(assignment->text, "all") == 0)
        return 0;
    bool is_chosen[MAX_CPUS] = {0};
    for (const char *next = assignment->text; *next; next += *next == ',') {
        unsigned long first = 0;
        bool is_valid = take_cpu(&next, &first);
        unsigned long last = first;
        if (is_valid && *next == '-') {
            next++;
            is_valid = take_cpu(&next, &last) && last >= first;
        }
        if (!is_valid)
            return error_set(assignment->error, -EINVAL,
                             "'%s' is not 'all' or a list of CPUs below %d, such as 0-3,8",
                             assignment->text, MAX_CPUS);
        memset(is_chosen + first, true, last - first + 1);
    }
    for (int cpu = 0; cpu < MAX_CPUS; cpu++)
        if (is_chosen[cpu] && !ARRAY_PUSH(&recorder->cpus, cpu))
            return error_no_memory(assignment->error);
    return 0;
}

static void print_cpus(const struct key *key, const void *field, FILE *out)
{
    const struct recorder_config *recorder = (const void *)((const char *)field - key->offset);
    const int *cpus = recorder->cpus.items;
    const size_t count = recorder->cpus.count;
    fprintf(out, "%s = %s", key->name, count ? "" : "all");
    for (size_t first = 0, last = 0; first < count; first = ++last) {
        while (last + 1 < count && cpus[last + 1] == cpus[last] + 1)
            last++;
        fprintf(out, "%s%d", first ? "," : "", cpus[first]);
        if (last > first)
            fprintf(out, "-%d", cpus[last]);
    }
    fputc('\n', out);
}

const struct value_type value_cpus = {parse_cpus, print_cpus};

/* RESOURCE some|full STALL [per] WINDOW */
static int parse_pressure(const struct assignment *assignment)
{
    struct pressure_config *pressure = assignment->field;
    const size_t length = strcspn(assignment->text, " \t");
    CLEANUP(text_list_release) text_list words = {0};
    if (!text_list_add(&words, "%s%.*s", *assignment->text == '/' ? "" : "/proc/pressure/",
                       (int)length, assignment->text) ||
        !text_list_add_words(&words, assignment->text + length, " \t/"))
        return error_no_memory(assignment->error);
    char *const *word = words.items;
    const bool is_known = *assignment->text == '/' || fnmatch("/proc/pressure/@(cpu|memory|io|irq)",
                                                              word[0], FNM_EXTMATCH) == 0;
    if (!is_known || (words.count != 4 && (words.count != 5 || !text_equal(word[3], "per"))) ||
        (!text_equal(word[1], "some") && !text_equal(word[1], "full")) ||
        quantity_parse_duration(word[2], &pressure->stall, NULL) < 0 ||
        quantity_parse_duration(word[words.count - 1], &pressure->window, NULL) < 0)
        return error_set(assignment->error, -EINVAL,
                         "write it as 'memory some 200ms per 2s', with cpu, memory, io, irq or a "
                         "cgroup's pressure file, and some or full");
    if (pressure->window < 500 * MILLISECOND || pressure->window > 10 * SECOND ||
        pressure->stall < MICROSECOND || pressure->stall > pressure->window)
        return error_set(assignment->error, -EINVAL,
                         "the window must be from 500ms to 10s, and the stall must fit in it");
    pressure->is_full = text_equal(word[1], "full");
    return value_replace_text(&pressure->path, word[0], assignment->error);
}

static void print_pressure(const struct key *key, const void *field, FILE *out)
{
    const struct pressure_config *pressure = field;
    if (pressure->path)
        fprintf(out, "%s = %s %s %s per %s\n", key->name, pressure->path,
                pressure->is_full ? "full" : "some", value_spell_duration(pressure->stall).text,
                value_spell_duration(pressure->window).text);
}

const struct value_type value_pressure = {parse_pressure, print_pressure};

static int parse_events(const struct assignment *assignment)
{
    struct recorder_config *recorder = assignment->section;
    const struct setting *setting = assignment->setting;
    const enum event_use use = setting->key->use;
    const int result = event_list_parse(
        use == EVENT_USE_COUNTER ? &recorder->counters : &recorder->events, assignment->text, use,
        setting->origin, assignment->roots, assignment->error);
    if (result == -ENOENT && use == EVENT_USE_OPTIONAL)
        return text_list_add(assignment->warnings, "%s: skipping the optional %s", setting->origin,
                             assignment->error->message)
                   ? 0
                   : error_no_memory(assignment->error);
    return result < 0 ? result : value_lines.parse(assignment);
}

const struct value_type value_events = {parse_events, value_print_lines};

static int parse_trigger_events(const struct assignment *assignment)
{
    struct event_list *events = assignment->field;
    const int result =
        event_list_parse(events, assignment->text, EVENT_USE_SAMPLED, assignment->setting->origin,
                         assignment->roots, assignment->error);
    ARRAY_FOR_EACH(event, events)
        if (!event->tracepoint_name)
            return error_set(assignment->error, -EINVAL,
                             "only a tracepoint can fire a trigger, and '%s' is none", event->name);
    return result;
}

static void print_trigger_events(const struct key *key, const void *field, FILE *out)
{
    ARRAY_FOR_EACH(event, (const struct event_list *)field)
        value_print_line(key->name, event->spelling, out);
}

const struct value_type value_trigger_events = {parse_trigger_events, print_trigger_events};
