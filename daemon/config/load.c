/* From settings and arguments to a configuration: defaults, and the rules between keys. */
#include <errno.h>
#include <sys/sysinfo.h>

#include "daemon/config/counter_plan.h"
#include "daemon/config/ring_size.h"
#include "daemon/config/values.h"
#include "lib/base/cleanup.h"
#include "lib/base/clock.h"

#define TEMPORARY_QUOTA (2 * GIB)
#define NOT_SET (CONFIG_UNLIMITED - 1)

DEFINE_CLEANUP(struct config *, config_free)

struct builder {
    struct config *config;
    const struct config_arguments *arguments;
    struct error *error;
};

static int apply_section(const struct builder *builder, const struct section *section, void *target)
{
    for (const struct key *key = keys_of(section->kind); key->name; key++) {
        ARRAY_FOR_EACH(setting, &section->settings) {
            if (setting->key != key)
                continue;
            const struct assignment assignment = {.setting = setting,
                                                  .text = setting->value,
                                                  .section = target,
                                                  .field = (char *)target + key->offset,
                                                  .roots = builder->arguments->roots,
                                                  .warnings = &builder->config->warnings,
                                                  .error = builder->error};
            const int result = key->type->parse(&assignment);
            if (result == 0)
                continue;
            if (key->type != &value_events && key->type != &value_trigger_events)
                error_prefix(builder->error, result, "%.100s", setting->name);
            return error_prefix(builder->error, result, "%s", setting->origin);
        }
    }
    return 0;
}

/* Where the key was last set, or else where the section begins. */
static const char *origin_of(const struct section *section, const char *key)
{
    const char *origin = section->origin;
    ARRAY_FOR_EACH(setting, &section->settings)
        if (text_equal(setting->key->name, key))
            origin = setting->origin;
    return origin;
}

static int plan_setting(const struct builder *builder, struct counter_plan *plan,
                        const struct setting *setting, struct recorder_config *recorder)
{
    size_t next = plan->groups.count;
    int result = counter_plan_add_sets(plan, setting->value, setting->directory, builder->error);
    for (; result == 0 && next < plan->groups.count; next++)
        result = event_list_parse(&recorder->counters, plan->groups.items[next], EVENT_USE_COUNTER,
                                  setting->origin, builder->arguments->roots, builder->error);
    return result < 0 ? error_prefix(builder->error, result, "%s", setting->origin) : 0;
}

static int add_formula_counters(const struct builder *builder, const struct section *section,
                                struct recorder_config *recorder)
{
    CLEANUP(counter_plan_release) struct counter_plan plan = {.has_context = recorder->context};
    int result = 0;
    for (size_t use = 0; use < COUNT_OF(recorder->written); use++)
        for (size_t i = 0; result == 0 && i < recorder->written[use].count; i++)
            result = counter_plan_note_events(&plan, recorder->written[use].items[i],
                                              use == EVENT_USE_COUNTER, builder->error);
    ARRAY_FOR_EACH(setting, &section->settings)
        if (result == 0 && text_equal(setting->key->name, "formulas"))
            result = plan_setting(builder, &plan, setting, recorder);
    if (result == 0 && plan.definitions.data &&
        !(recorder->formula_definitions =
              strndup((const char *)plan.definitions.data, plan.definitions.size)))
        return error_no_memory(builder->error);
    return result;
}

static int check_recorder(const struct builder *builder, const struct section *section,
                          struct recorder_config *recorder)
{
    if (recorder->scope.kind == SCOPE_COMMAND && !builder->arguments->has_command)
        return error_set(builder->error, -EINVAL,
                         "%s: 'scope = command' needs one: run 'perftaped -c FILE -- COMMAND'",
                         origin_of(section, "scope"));
    if (recorder->command_lines && !recorder->process_events)
        return error_set(builder->error, -EINVAL,
                         "%s: 'command-lines = yes' needs 'process-events = yes' in its recorder",
                         origin_of(section, "command-lines"));
    const bool has_only_skipped_events = origin_of(section, "optional-event") != section->origin;
    if (recorder->events.count + recorder->counters.count + recorder->calls.count == 0 &&
        !recorder->context && !recorder->process_events && !has_only_skipped_events)
        return error_set(builder->error, -EINVAL,
                         "%s: the recorder '%s' records nothing: give it a reference, an event, "
                         "a counter, formulas or calls",
                         section->origin, section->name);
    return event_list_name(&recorder->events, &recorder->counters, builder->error);
}

static int build_recorder(const struct builder *builder, const struct section *section)
{
    struct config *config = builder->config;
    struct recorder_config *recorder =
        ARRAY_RESERVE(&config->recorders, 1) ? malloc(sizeof *recorder) : NULL;
    if (!recorder)
        return error_no_memory(builder->error);
    config->recorders.items[config->recorders.count++] = recorder;
    *recorder = (struct recorder_config){.name = strdup(section->name),
                                         .origin = strdup(section->origin),
                                         .read_every = SECOND,
                                         .scope = {.text = strdup("system"), .target = ""},
                                         .symbols = true,
                                         .runtimes = true,
                                         .aux_size = MIB,
                                         .flush_every = SECOND,
                                         .autostart = true,
                                         .store = {.flight_size = 16 * MIB,
                                                   .sync_every = config->sync_every,
                                                   .rotate_size = 64 * MIB,
                                                   .rotate_every = 10 * MINUTE,
                                                   .keep_size = 2 * GIB,
                                                   .keep_for = DEFAULT_KEEP_FOR},
                                         .references = 1};
    if (!recorder->name || !recorder->origin || !recorder->scope.text)
        return error_no_memory(builder->error);
    int result = apply_section(builder, section, recorder);
    if (result == 0 && recorder->formulas.count > 0)
        result = add_formula_counters(builder, section, recorder);
    const uint64_t cpus = (uint64_t)get_nprocs();
    ring_size_choose(recorder, cpus, ring_size_lockable(cpus));
    recorder->store.is_always_on = recorder->autostart && !builder->arguments->has_command;
    return result < 0 ? result : check_recorder(builder, section, recorder);
}

static int require_recorder(const struct builder *builder, const struct section *section,
                            const char *key, const char *name)
{
    if (config_find_recorder(builder->config, name))
        return 0;
    return error_set(builder->error, -EINVAL, "%s: %s: there is no [recorder %s]",
                     origin_of(section, key), key, name);
}

static int check_cgroup(const struct trigger_config *trigger, struct error *error)
{
    const char *glob = trigger->cgroup;
    if (!trigger->when)
        return error_set(error, -EINVAL, "%s: 'cgroup' says where 'when' is tested, so add that",
                         trigger->origin);
    if ((*glob != '/' && *glob != '*') || glob[MAX(strlen(glob), 2U) - 1] == '/' ||
        strncmp(glob, "/sys/fs/cgroup", strlen("/sys/fs/cgroup")) == 0)
        return error_set(error, -EINVAL,
                         "%s: 'cgroup' takes a path as 'perftape stat --per-cgroup' shows it, such "
                         "as /system.slice/api.service or */api.service",
                         trigger->origin);
    return 0;
}

static int build_trigger(const struct builder *builder, const struct section *section)
{
    struct config *config = builder->config;
    const struct trigger_config defaults = {
        .before = TRIGGER_DEFAULT_BEFORE, .after = TRIGGER_DEFAULT_AFTER, .cooldown = NOT_SET};
    if (!ARRAY_PUSH(&config->triggers, defaults))
        return error_no_memory(builder->error);
    struct trigger_config *trigger = &config->triggers.items[config->triggers.count - 1];
    trigger->name = strdup(section->name);
    trigger->origin = strdup(section->origin);
    if (!trigger->name || !trigger->origin)
        return error_no_memory(builder->error);

    int result = apply_section(builder, section, trigger);
    const bool fires_by_itself = trigger->events.count || trigger->pressure.path || trigger->when;
    if (trigger->cooldown == NOT_SET)
        trigger->cooldown = fires_by_itself ? MINUTE : 0;
    if (result == 0 && trigger->cgroup)
        result = check_cgroup(trigger, builder->error);
    if (result == 0 && trigger->start)
        result = require_recorder(builder, section, "start", trigger->start);
    for (size_t i = 0; result == 0 && i < trigger->recorders.count; i++)
        result = require_recorder(builder, section, "recorders", trigger->recorders.items[i]);
    return result;
}

static int build_section(const struct builder *builder, const struct section *section)
{
    return section->kind == SECTION_DAEMON     ? apply_section(builder, section, builder->config)
           : section->kind == SECTION_RECORDER ? build_recorder(builder, section)
                                               : build_trigger(builder, section);
}

static int add_daemon_arguments(struct settings *settings, const struct config_arguments *arguments,
                                struct error *error)
{
    struct section *daemon;
    int result = settings_open_section(settings, SECTION_DAEMON, "", "arguments", &daemon, error);
    if (result == 0 && arguments->directory)
        result = section_set(daemon, "directory", arguments->directory, "-d", NULL, error);
    if (result == 0 && arguments->socket)
        result = section_set(daemon, "socket", arguments->socket, "-s", NULL, error);
    return result;
}

int config_build(struct settings *settings, const struct config_arguments *arguments,
                 struct config **built, struct error *error)
{
    CLEANUP(config_free_pointer) struct config *config = malloc(sizeof *config);
    if (!config)
        return error_no_memory(error);
    *config = (struct config){.directory = strdup(CONFIG_DEFAULT_DIRECTORY),
                              .socket = strdup(CONFIG_DEFAULT_SOCKET),
                              .group.id = NO_GROUP,
                              .admin_group.id = NO_GROUP,
                              .trigger_group.id = NO_GROUP,
                              .allow_record = true,
                              .keep_free = KEEP_FREE_AUTOMATIC,
                              .pin_size = GIB,
                              .sync_every = 30 * SECOND};
    if (!config->directory || !config->socket)
        return error_no_memory(error);

    struct error own_error;
    const struct builder builder = {config, arguments, error ? error : &own_error};
    int result = add_daemon_arguments(settings, arguments, error);
    for (enum section_kind kind = SECTION_DAEMON; kind <= SECTION_TRIGGER; kind++)
        ARRAY_FOR_EACH(section, &settings->sections)
            if (result == 0 && section->kind == kind)
                result = build_section(&builder, section);
    if (result < 0)
        return result;
    if (config->recorders.count == 0 &&
        !text_list_add(&config->warnings, "the configuration has no [recorder NAME] section"))
        return error_no_memory(error);
    if (arguments->has_command && !arguments->socket) {
        free(TAKE_POINTER(config->socket));
        free(TAKE_POINTER(config->trigger_socket));
    }
    *built = TAKE_POINTER(config);
    return 0;
}

/* What was asked for by hand is kept, however large or old. */
static int add_recorder_arguments(struct settings *settings, const char *name,
                                  const struct recorder_arguments *arguments,
                                  const char *default_scope, struct error *error)
{
    const bool has_reference =
        arguments->event_count && strncmp(arguments->events[0], "intel_pt/", 9) != 0;
    const char *scope = arguments->scope ? arguments->scope : default_scope;
    const bool is_of_tasks = strcmp(scope, "command") == 0 || strncmp(scope, "pid:", 4) == 0;
    const char *reference = is_of_tasks ? DEFAULT_TASK_REFERENCE : DEFAULT_REFERENCE;
    const char *const fixed[][3] = {
        {"reference", has_reference ? arguments->events[0] : reference, "-e"},
        {"scope", scope, "arguments"},
        {"keep-size", "unlimited", ""},
        {"keep-for", "unlimited", ""},
    };
    struct section *section;
    int result =
        settings_open_section(settings, SECTION_RECORDER, name, "arguments", &section, error);
    for (size_t i = 0; result == 0 && i < arguments->event_count; i++)
        if (!*arguments->events[i])
            result = error_set(error, -EINVAL, "-e: an event's name is missing");
    for (size_t i = 0; result == 0 && i < COUNT_OF(fixed); i++)
        result = section_set(section, fixed[i][0], fixed[i][1], fixed[i][2], NULL, error);
    for (size_t i = has_reference; result == 0 && i < arguments->event_count; i++)
        result = section_set(section, "event", arguments->events[i], "-e", NULL, error);
    for (size_t i = 0; result == 0 && i < arguments->formula_count; i++)
        result = section_set(section, "formulas", arguments->formulas[i], "-f", NULL, error);
    for (size_t i = 0; result == 0 && i < arguments->call_count; i++)
        result = section_set(section, "calls", arguments->calls[i], "--calls", NULL, error);
    return result;
}

static int add_command_settings(struct settings *settings, const struct config_arguments *arguments,
                                struct error *error)
{
    struct section *daemon;
    int result = settings_open_section(settings, SECTION_DAEMON, "", "arguments", &daemon, error);
    if (result == 0)
        result = section_set(daemon, "directory", "perftape.data", "", NULL, error);
    if (result == 0)
        result = section_set(daemon, "keep-free", "0", "", NULL, error);
    return result < 0 ? result
                      : add_recorder_arguments(settings, "command", &arguments->recorder, "command",
                                               error);
}

int config_load(const struct config_arguments *arguments, struct config **config,
                struct error *error)
{
    CLEANUP(settings_release) struct settings settings = {0};
    const struct recorder_arguments *flags = &arguments->recorder;
    const char *file = arguments->file ? arguments->file : CONFIG_DEFAULT_FILE;
    int result;
    if (arguments->has_command && !arguments->file)
        result = add_command_settings(&settings, arguments, error);
    else if (flags->event_count || flags->formula_count || flags->call_count || flags->scope)
        result = error_set(error, -EINVAL,
                           "-e, -a, -f and --calls take the place of a configuration: give them "
                           "with '-- COMMAND' and without -c");
    else
        result = settings_read(&settings, file, error);
    if (result == 0 && (result = config_build(&settings, arguments, config, error)) == 0)
        (*config)->sets_runs_aside =
            arguments->has_command && !arguments->file && !arguments->directory;
    return result;
}

int recorder_config_for_record(const char *name, const struct recorder_arguments *arguments,
                               struct recorder_config **recorder, struct error *error)
{
    CLEANUP(settings_release) struct settings settings = {0};
    CLEANUP(config_free_pointer) struct config *config = NULL;
    int result = add_recorder_arguments(&settings, name, arguments, "system", error);
    if (result == 0)
        result = config_build(&settings, &(struct config_arguments){0}, &config, error);
    if (!config)
        return result;
    *recorder = recorder_config_hold(config->recorders.items[0]);
    (*recorder)->store.is_temporary = true;
    (*recorder)->store.is_always_on = false;
    (*recorder)->store.keep_size = TEMPORARY_QUOTA;
    return 0;
}
