/* Events that a PMU describes in sysfs: its type, the bits of each term, and named events. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>

#include "daemon/config/event_kinds.h"
#include "daemon/directory.h"
#include "lib/base/cleanup.h"
#include "lib/base/io.h"

struct pmu {
    const char *root;
    const char *name;
    char line[1024]; /* of the file last read */
};

static int read_entry(struct pmu *pmu, const char *folder, const char *name)
{
    char path[PATH_MAX];
    if (pmu->name[0] == '.' || name[0] == '.' ||
        snprintf(path, sizeof path, "%s/%s/%s%s", pmu->root, pmu->name, folder, name) >= PATH_MAX)
        return -ENOENT;
    const int result = io_read_line(path, pmu->line, sizeof pmu->line);
    return result == -ENAMETOOLONG || result == -ENOTDIR ? -ENOENT : result;
}

bool pmu_exists(const char *pmus, const char *name)
{
    struct pmu pmu = {.root = pmus, .name = name};
    return read_entry(&pmu, "", "type") != -ENOENT;
}

static __u64 *config_word(struct perf_event_attr *attr, const char *name)
{
    return strcmp(name, "config") == 0    ? &attr->config
           : strcmp(name, "config1") == 0 ? &attr->config1
           : strcmp(name, "config2") == 0 ? &attr->config2
                                          : NULL;
}

/* Spreads the value, from its lowest bit on, over a format such as "config:0-7,32-35". */
static int deposit(char *format, uint64_t value, struct perf_event_attr *attr)
{
    __u64 *word = config_word(attr, strsep(&format, ":"));
    if (!word || !format)
        return -EOPNOTSUPP;
    for (char *range; (range = strsep(&format, ","));) {
        const unsigned long first = strtoul(range, &range, 10);
        const unsigned long last = *range == '-' ? strtoul(range + 1, NULL, 10) : first;
        if (last > 63)
            return -EOPNOTSUPP;
        for (unsigned long bit = first; bit <= last; bit++, value >>= 1)
            *word = (*word & ~(UINT64_C(1) << bit)) | (value & 1) << bit;
    }
    return value ? -ERANGE : 0;
}

static int apply_field(struct pmu *pmu, const struct term *term, struct perf_event_attr *attr,
                       struct error *error)
{
    struct perf_event_attr raw = {0};
    if (!term->value && generic_event_find(term->key, &raw) && raw.type == PERF_TYPE_RAW) {
        attr->config = raw.config;
        return 0;
    }
    int result = 0;
    if (config_word(attr, term->key))
        snprintf(pmu->line, sizeof pmu->line, "%s:0-63", term->key);
    else
        result = read_entry(pmu, "format/", term->key);
    if (result == -ENOENT)
        return error_set(error, result, "the PMU '%s' has no event or term '%s': see %s/%s",
                         pmu->name, term->key, pmu->root, pmu->name);
    uint64_t value = 1;
    if (result == 0 && term->value && !term_parse_integer(term->value, &value))
        return error_set(error, -EINVAL, "'%s' takes a number, not '%s'", term->key, term->value);
    if (result == 0)
        result = deposit(pmu->line, value, attr);
    if (result == -ERANGE)
        return error_set(error, -EINVAL, "%s is too large for '%s': its bits are in %s/%s/format",
                         term->value, term->key, pmu->root, pmu->name);
    return result < 0 ? error_set_errno(error, result, "cannot use the term '%s'", term->key) : 0;
}

static bool has_term(const struct term_list *terms, const char *key)
{
    for (size_t i = 0; i < terms->count; i++)
        if (strcmp(terms->items[i].key, key) == 0)
            return true;
    return false;
}

static int read_property(struct pmu *pmu, const char *alias, const char *property, char **text,
                         struct error *error)
{
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%s.%s", alias, property);
    const int result = read_entry(pmu, "events/", name);
    if (result < 0)
        return result == -ENOENT ? 0 : error_set_errno(error, result, "cannot read '%s'", name);
    free(*text);
    return (*text = strdup(pmu->line)) ? 0 : error_no_memory(error);
}

/* Applies the named event that was just read. The user's own terms take precedence. */
static int apply_alias(struct pmu *pmu, const char *alias, const struct term_list *given,
                       struct event_spec *event, struct error *error)
{
    CLEANUP(term_list_release) struct term_list terms = {0};
    const char *definition = pmu->line;
    int result = term_list_parse(&terms, &definition, error);
    for (size_t i = 0; result == 0 && i < terms.count; i++) {
        const struct term *term = &terms.items[i];
        if (has_term(given, term->key) || term_is_general(term))
            continue;
        result = text_equal(term->value, "?")
                     ? error_set(error, -EINVAL, "it needs a value: add %s=NUMBER", term->key)
                     : apply_field(pmu, term, &event->attr, error);
    }
    if (result == 0)
        result = read_property(pmu, alias, "scale", &event->scale, error);
    return result < 0 ? result : read_property(pmu, alias, "unit", &event->unit, error);
}

static int apply_term(struct pmu *pmu, const struct term *term, const struct term_list *given,
                      struct event_spec *event, struct error *error)
{
    const int result = term->value ? -ENOENT : read_entry(pmu, "events/", term->key);
    if (result == -ENOENT)
        return apply_field(pmu, term, &event->attr, error);
    return result == 0 ? apply_alias(pmu, term->key, given, event, error)
                       : error_set_errno(error, result, "cannot read the event '%s'", term->key);
}

static int describe_pmu(struct pmu *pmu, struct event_spec *event, struct error *error)
{
    int result = read_entry(pmu, "", "type");
    if (result < 0)
        return error_set_errno(error, result, "cannot read %s/%s/type", pmu->root, pmu->name);
    event->attr.type = (uint32_t)strtoul(pmu->line, NULL, 10);
    if ((result = read_entry(pmu, "", "cpumask")) == -ENOENT)
        result = read_entry(pmu, "", "cpus");
    if (result < 0 && result != -ENOENT)
        return error_set_errno(error, result, "cannot read the CPUs of the PMU '%s'", pmu->name);
    if (result == 0 && !(event->pmu_cpus = strdup(pmu->line)))
        return error_no_memory(error);
    return (event->pmu = strdup(pmu->name)) ? 0 : error_no_memory(error);
}

int pmu_event_resolve(const char *pmus, const char *name, const struct term_list *terms,
                      struct event_spec *event, struct error *error)
{
    struct pmu pmu = {.root = pmus, .name = name};
    CLEANUP(buffer_free) struct buffer identity = {0};
    buffer_printf(&identity, "%s/", name);
    const char *separator = "";
    int result = describe_pmu(&pmu, event, error);
    for (size_t i = 0; result == 0 && i < terms->count; i++) {
        const struct term *term = &terms->items[i];
        if (term_is_general(term))
            continue;
        result = apply_term(&pmu, term, terms, event, error);
        buffer_printf(&identity, "%s%s%s%s", separator, term->key, term->value ? "=" : "",
                      term->value ? term->value : "");
        separator = ",";
    }
    buffer_printf(&identity, "/");
    if (result < 0 || identity.failed)
        return result < 0 ? result : error_no_memory(error);
    free(event->name);
    event->name = (char *)TAKE_POINTER(identity.data);
    return 0;
}

int pmu_event_resolve_alias(const char *pmus, const char *alias, struct event_spec *event,
                            struct error *error)
{
    CLEANUP(text_list_release) text_list names = {0};
    int result = directory_list(pmus, "*", &names);
    if (result < 0)
        return error_set_errno(error, result, "cannot list %s", pmus);
    struct pmu found = {0};
    ARRAY_FOR_EACH(name, &names) {
        struct pmu pmu = {.root = pmus, .name = *name};
        if ((result = read_entry(&pmu, "events/", alias)) == -ENOENT)
            continue;
        if (result < 0)
            return error_set_errno(error, result, "cannot read the events of '%s'", *name);
        if (found.name)
            return error_set(error, -EINVAL, "several PMUs have it: write %s/%s/ or %s/%s/",
                             found.name, alias, *name, alias);
        found = pmu;
    }
    if (!found.name)
        return -ENOENT;
    const struct term_list no_terms = {0};
    result = apply_alias(&found, alias, &no_terms, event, error);
    return result < 0 ? result : describe_pmu(&found, event, error);
}

static int visit_pmu(const char *pmus, const char *name, event_visitor *visit, void *context)
{
    char text[PATH_MAX];
    CLEANUP(text_list_release) text_list aliases = {0};
    snprintf(text, sizeof text, "%s/%s/events", pmus, name);
    int result = directory_list(text, "*", &aliases);
    if (result == -ENOENT)
        return strcmp(name, "intel_pt") == 0 ? visit(context, "intel_pt//", "pmu") : 0;
    for (size_t i = 0; result >= 0 && i < aliases.count; i++) {
        if (strchr(aliases.items[i], '.')) /* an event's scale or unit */
            continue;
        snprintf(text, sizeof text, "%s/%s/", name, aliases.items[i]);
        result = visit(context, text, "pmu");
    }
    return result;
}

int pmu_event_visit(const char *pmus, event_visitor *visit, void *context)
{
    CLEANUP(text_list_release) text_list names = {0};
    int result = directory_list(pmus, "*", &names);
    for (size_t i = 0; result >= 0 && i < names.count; i++)
        result = visit_pmu(pmus, names.items[i], visit, context);
    return result == -ENOENT ? 0 : result;
}
