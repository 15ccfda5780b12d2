#include "daemon/config/keys.h"

#include <errno.h>

#include "lib/base/clock.h"
#include "lib/base/quantity.h"
#include "lib/base/suggestion.h"

#define DAEMON(member) .offset = offsetof(struct config, member)
#define RECORDER(member) .offset = offsetof(struct recorder_config, member)
#define TRIGGER(member) .offset = offsetof(struct trigger_config, member)
#define RANGE(least, most) .minimum = (least), .maximum = (most)
#define AT_LEAST(least) RANGE(least, CONFIG_UNLIMITED)

const char *const section_kind_names[] = {
    [SECTION_DAEMON] = "daemon", [SECTION_RECORDER] = "recorder", [SECTION_TRIGGER] = "trigger"};

static const struct key daemon_keys[] = {
    {"directory", &value_text, DAEMON(directory)},
    {"socket", &value_socket, DAEMON(socket)},
    {"group", &value_group, DAEMON(group), .takes_only_last = true},
    {"admin-group", &value_group, DAEMON(admin_group), .takes_only_last = true},
    {"trigger-socket", &value_socket, DAEMON(trigger_socket)},
    {"trigger-group", &value_group, DAEMON(trigger_group), .takes_only_last = true},
    {"allow-record", &value_switch, DAEMON(allow_record)},
    {"keep-free", &value_free_space, DAEMON(keep_free)},
    {"pin-size", &value_size, DAEMON(pin_size), AT_LEAST(KIB)},
    {"sync-every", &value_duration, DAEMON(sync_every), AT_LEAST(MILLISECOND)},
    {"label.", &value_label, DAEMON(labels), .is_prefix = true, .takes_only_last = true},
    {0},
};

static const struct key recorder_keys[] = {
    {"reference", &value_events, RECORDER(written[EVENT_USE_REFERENCE]), .use = EVENT_USE_REFERENCE,
     .takes_only_last = true},
    {"event", &value_events, RECORDER(written[EVENT_USE_SAMPLED]), .use = EVENT_USE_SAMPLED},
    {"optional-event", &value_events, RECORDER(written[EVENT_USE_OPTIONAL]),
     .use = EVENT_USE_OPTIONAL},
    {"counter", &value_events, RECORDER(written[EVENT_USE_COUNTER]), .use = EVENT_USE_COUNTER},
    {"formulas", &value_lines, RECORDER(formulas)},
    {"context", &value_switch, RECORDER(context)},
    {"read-every", &value_duration, RECORDER(read_every), RANGE(10 * MILLISECOND, DAY)},
    {"calls", &value_lines, RECORDER(calls)},
    {"process-events", &value_switch, RECORDER(process_events)},
    {"command-lines", &value_switch, RECORDER(command_lines)},
    {"scope", &value_scope, RECORDER(scope)},
    {"cpus", &value_cpus, RECORDER(cpus)},
    {"autostart", &value_switch, RECORDER(autostart)},
    {"symbols", &value_switch, RECORDER(symbols)},
    {"runtimes", &value_switch, RECORDER(runtimes)},
    {"ring-size", &value_ring_size, RECORDER(ring_size), RANGE(KIB, GIB)},
    {"aux-size", &value_ring_size, RECORDER(aux_size), RANGE(KIB, GIB)},
    {"max-rate", &value_rate, RECORDER(max_rate)},
    {"pack", &value_pack, RECORDER(pack)},
    {"mode", &value_mode, RECORDER(store.mode)},
    {"flight-size", &value_size, RECORDER(store.flight_size), RANGE(16 * KIB, 64 * GIB)},
    {"flush-every", &value_duration, RECORDER(flush_every), RANGE(MILLISECOND, HOUR)},
    {"sync-every", &value_duration, RECORDER(store.sync_every), AT_LEAST(MILLISECOND)},
    {"rotate-size", &value_size, RECORDER(store.rotate_size), AT_LEAST(KIB)},
    {"rotate-every", &value_duration, RECORDER(store.rotate_every), AT_LEAST(10 * MILLISECOND)},
    {"keep-size", &value_size, RECORDER(store.keep_size), AT_LEAST(KIB)},
    {"keep-for", &value_duration, RECORDER(store.keep_for), AT_LEAST(10 * MILLISECOND)},
    {0},
};

static const struct key trigger_keys[] = {
    {"before", &value_duration, TRIGGER(before)},
    {"after", &value_duration, TRIGGER(after), RANGE(0, DAY)},
    {"cooldown", &value_duration, TRIGGER(cooldown)},
    {"recorders", &value_words, TRIGGER(recorders)},
    {"start", &value_text, TRIGGER(start)},
    {"event", &value_trigger_events, TRIGGER(events)},
    {"pressure", &value_pressure, TRIGGER(pressure)},
    {"when", &value_text, TRIGGER(when)},
    {"cgroup", &value_text, TRIGGER(cgroup)},
    {0},
};

const struct key *keys_of(enum section_kind kind)
{
    return kind == SECTION_DAEMON     ? daemon_keys
           : kind == SECTION_RECORDER ? recorder_keys
                                      : trigger_keys;
}

static bool key_matches(const struct key *key, const char *name)
{
    const char *known = key->name;
    while (*known && (*known == *name || (*known == '-' && *name == '_'))) {
        known++;
        name++;
    }
    return !*known && (!*name || key->is_prefix);
}

static const struct key *find_in(enum section_kind kind, const char *name)
{
    for (const struct key *key = keys_of(kind); key->name; key++)
        if (key_matches(key, name))
            return key;
    return NULL;
}

int key_find(enum section_kind kind, const char *name, const struct key **found,
             struct error *error)
{
    if ((*found = find_in(kind, name)))
        return 0;
    for (enum section_kind other = SECTION_DAEMON; other <= SECTION_TRIGGER; other++)
        if (find_in(other, name))
            return error_set(error, -EINVAL, "the key '%.100s' belongs in [%s%s], not in [%s]",
                             name, section_kind_names[other],
                             other == SECTION_DAEMON ? "" : " NAME", section_kind_names[kind]);
    for (const char *next = name; *next; next++)
        if ((unsigned char)*next >= 0x80)
            return error_set(error, -EINVAL,
                             "the key '%.100s' holds a character that is not ASCII, such as a "
                             "long dash: type it again",
                             name);
    struct suggestion suggestion = {.word = name};
    for (const struct key *key = keys_of(kind); key->name; key++)
        suggestion_consider(&suggestion, key->name);
    return error_set(error, -EINVAL,
                     "unknown key '%.100s' in [%s]%s: perftape.conf(5) lists the keys", name,
                     section_kind_names[kind], suggestion.text);
}
