#include "daemon/config/config.h"

#include "daemon/config/values.h"

static void trigger_release(struct trigger_config *trigger)
{
    free(trigger->name);
    free(trigger->origin);
    text_list_release(&trigger->recorders);
    free(trigger->start);
    event_list_release(&trigger->events);
    free(trigger->pressure.path);
    free(trigger->when);
    free(trigger->cgroup);
}

void config_free(struct config *config)
{
    if (!config)
        return;
    free(config->directory);
    free(config->socket);
    free(config->trigger_socket);
    free(config->group.name);
    free(config->admin_group.name);
    free(config->trigger_group.name);
    ARRAY_FOR_EACH(label, &config->labels) {
        free(label->key);
        free(label->value);
    }
    ARRAY_FREE(&config->labels);
    ARRAY_FOR_EACH(recorder, &config->recorders)
        recorder_config_drop(*recorder);
    ARRAY_FREE(&config->recorders);
    ARRAY_FOR_EACH(trigger, &config->triggers)
        trigger_release(trigger);
    ARRAY_FREE(&config->triggers);
    text_list_release(&config->warnings);
    free(config);
}

struct recorder_config *recorder_config_hold(struct recorder_config *recorder)
{
    recorder->references++;
    return recorder;
}

void recorder_config_drop(struct recorder_config *recorder)
{
    if (!recorder || --recorder->references > 0)
        return;
    free(recorder->name);
    free(recorder->origin);
    event_list_release(&recorder->events);
    event_list_release(&recorder->counters);
    for (size_t use = 0; use < COUNT_OF(recorder->written); use++)
        text_list_release(&recorder->written[use]);
    text_list_release(&recorder->formulas);
    free(recorder->formula_definitions);
    text_list_release(&recorder->calls);
    free(recorder->scope.text);
    ARRAY_FREE(&recorder->cpus);
    free(recorder);
}

struct recorder_config *config_find_recorder(const struct config *config, const char *name)
{
    ARRAY_FOR_EACH(recorder, &config->recorders)
        if (text_equal((*recorder)->name, name))
            return *recorder;
    return NULL;
}

const struct trigger_config *config_find_trigger(const struct config *config, const char *name)
{
    ARRAY_FOR_EACH(trigger, &config->triggers)
        if (text_equal(trigger->name, name))
            return trigger;
    return NULL;
}

bool recorder_config_same_capture(const struct recorder_config *left,
                                  const struct recorder_config *right)
{
    const size_t cpus = left->cpus.count;
    return event_list_equal(&left->events, &right->events) &&
           event_list_equal(&left->counters, &right->counters) &&
           text_equal(left->formula_definitions, right->formula_definitions) &&
           text_list_equal(&left->calls, &right->calls) && left->context == right->context &&
           left->process_events == right->process_events &&
           left->command_lines == right->command_lines &&
           (left->read_every == right->read_every ||
            (left->counters.count == 0 && !left->context)) &&
           text_equal(left->scope.text, right->scope.text) && cpus == right->cpus.count &&
           (cpus == 0 || memcmp(left->cpus.items, right->cpus.items, cpus * sizeof(int)) == 0) &&
           left->symbols == right->symbols && left->runtimes == right->runtimes &&
           left->ring_size == right->ring_size && left->pack == right->pack &&
           left->aux_size == right->aux_size && !left->max_rate == !right->max_rate;
}

bool config_same_labels(const struct config *left, const struct config *right)
{
    bool is_same = left->labels.count == right->labels.count;
    for (size_t i = 0; is_same && i < left->labels.count; i++)
        is_same = text_equal(left->labels.items[i].key, right->labels.items[i].key) &&
                  text_equal(left->labels.items[i].value, right->labels.items[i].value);
    return is_same;
}

static void print_section(enum section_kind kind, const char *name, const void *section, FILE *out)
{
    if (name)
        fprintf(out, "\n[%s %s]\n", section_kind_names[kind], name);
    else
        fprintf(out, "[%s]\n", section_kind_names[kind]);
    for (const struct key *key = keys_of(kind); key->name; key++)
        key->type->print(key, (const char *)section + key->offset, out);
}

/* What globs, formulas and defaults came to. */
static void describe_events(const struct event_list *events, FILE *out)
{
    ARRAY_FOR_EACH(event, events) {
        fprintf(out, "# %s: ", event->name);
        if (event->is_counted) {
            fputs("counted\n", out);
            continue;
        }
        fprintf(out, "%s %llu, ", event->attr.freq ? "freq" : "period",
                (unsigned long long)event->attr.sample_period);
        if (event->time_resolution > 1)
            fprintf(out, "timed to %s\n", value_spell_duration(event->time_resolution).text);
        else
            fputs(event->time_resolution ? "timed\n" : "untimed\n", out);
    }
}

void config_print(const struct config *config, FILE *out)
{
    print_section(SECTION_DAEMON, NULL, config, out);
    ARRAY_FOR_EACH(recorder, &config->recorders) {
        print_section(SECTION_RECORDER, (*recorder)->name, *recorder, out);
        describe_events(&(*recorder)->events, out);
        describe_events(&(*recorder)->counters, out);
    }
    ARRAY_FOR_EACH(trigger, &config->triggers)
        print_section(SECTION_TRIGGER, trigger->name, trigger, out);
}
