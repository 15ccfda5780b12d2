#include "daemon/trigger/sensors.h"

#include <errno.h>

#include "daemon/context/sampler.h"
#include "daemon/counters/condition.h"
#include "daemon/log.h"
#include "daemon/trigger/pressure.h"
#include "daemon/trigger/watch.h"
#include "lib/base/cleanup.h"
#include "lib/base/clock.h"

/* It has one of a watch, a pressure threshold and a condition. */
struct sensor {
    const struct sensors *sensors;
    const struct trigger_config *trigger;
    const char *cause;
    struct watch *watch;
    struct pressure *pressure;
    struct formula_condition *condition;
    const char *recorder; /* whose counters the condition reads */
};

struct sensors {
    struct event_base *base;
    sensor_handler *handler;
    void *context;
    ARRAY(struct sensor *) all;
};

static void on_hit(void *context, uint64_t time)
{
    const struct sensor *sensor = context;
    sensor->sensors->handler(sensor->sensors->context, sensor->trigger, sensor->cause, time);
}

static void on_stall(void *context)
{
    on_hit(context, clock_now());
}

/* NULL without memory. */
static struct sensor *add_sensor(struct sensors *sensors, const struct trigger_config *trigger,
                                 const char *cause)
{
    struct sensor *sensor = malloc(sizeof *sensor);
    if (!sensor || !ARRAY_PUSH(&sensors->all, sensor)) {
        free(sensor);
        return NULL;
    }
    *sensor = (struct sensor){.sensors = sensors, .trigger = trigger, .cause = cause};
    return sensor;
}

static int add_watch(struct sensors *sensors, const struct trigger_config *trigger,
                     const struct event_spec *event, struct error *error)
{
    struct sensor *sensor = add_sensor(sensors, trigger, event->spelling);
    if (!sensor)
        return error_no_memory(error);
    const struct watch_options options = {
        .base = sensors->base,
        .name = event->name,
        .tracepoint_id = event->attr.config,
        .filter = event->filter,
        .on_hit = on_hit,
        .context = sensor,
    };
    return watch_open(&options, &sensor->watch, error);
}

static int add_pressure(struct sensors *sensors, const struct trigger_config *trigger,
                        struct error *error)
{
    struct sensor *sensor = add_sensor(sensors, trigger, trigger->pressure.path);
    if (!sensor)
        return error_no_memory(error);
    return pressure_open(sensors->base, &trigger->pressure, on_stall, sensor, &sensor->pressure,
                         error);
}

static int parse_with(const struct trigger_config *trigger, const struct recorder_config *recorder,
                      counter_mask context, struct formula_condition **condition,
                      struct error *error)
{
    size_t count = 0;
    CLEANUP(free_pointer)
    const char **names = calloc(recorder->counters.count + CONTEXT_COUNTER_COUNT, sizeof *names);
    if (!names)
        return error_no_memory(error);
    ARRAY_FOR_EACH(counter, &recorder->counters)
        if (!trigger->cgroup)
            names[count++] = counter->name;
    for (size_t i = 0; i < CONTEXT_COUNTER_COUNT; i++)
        if (context & COUNTER_BIT(i))
            names[count++] = context_definitions[i].name;
    return formula_condition_new(trigger->when, recorder->formula_definitions, names, count,
                                 condition, error);
}

/* One configuration must serve a fleet in which some hosts lack some context. */
static int parse_condition(const struct trigger_config *trigger,
                           const struct recorder_config *recorder,
                           struct formula_condition **condition, struct error *error)
{
    const int result = parse_with(trigger, recorder, recorder->context ? sampler_available() : 0,
                                  condition, error);
    if (result == 0 || result == -ENOMEM || !recorder->context ||
        parse_with(trigger, recorder, ~(counter_mask)0, condition, NULL) < 0)
        return result;
    log_warning("'when = %s' uses a counter that this host lacks, so that has no value",
                trigger->when);
    return 0;
}

/* It is tested on every recorder that has all the names which it uses. */
static int add_conditions(struct sensors *sensors, const struct config *config,
                          const struct trigger_config *trigger, struct error *error)
{
    bool is_tested = false;
    int result = error_set(
        error, -EINVAL,
        trigger->cgroup ? "`cgroup` needs a recorder with `context = yes`"
                        : "`when` needs a recorder with counters: add `formulas` or `counter`");
    ARRAY_FOR_EACH(recorder, &config->recorders) {
        if (((*recorder)->counters.count == 0 || trigger->cgroup) && !(*recorder)->context)
            continue;
        struct sensor *sensor = add_sensor(sensors, trigger, trigger->when);
        if (!sensor)
            return error_no_memory(error);
        sensor->recorder = (*recorder)->name;
        result = parse_condition(trigger, *recorder, &sensor->condition, error);
        if (result == -ENOMEM)
            return result;
        is_tested |= result == 0;
    }
    return is_tested ? 0 : result;
}

static int add_trigger(struct sensors *sensors, const struct config *config,
                       const struct trigger_config *trigger, struct error *error)
{
    int result = trigger->when ? add_conditions(sensors, config, trigger, error) : 0;
    if (result == 0 && trigger->pressure.path)
        result = add_pressure(sensors, trigger, error);
    for (size_t i = 0; result == 0 && i < trigger->events.count; i++)
        result = add_watch(sensors, trigger, &trigger->events.items[i], error);
    return result;
}

int sensors_new(struct event_base *base, const struct config *config, sensor_handler *handler,
                void *context, struct sensors **sensors, struct error *error)
{
    struct sensors *made = malloc(sizeof *made);
    if (!made)
        return error_no_memory(error);
    *made = (struct sensors){.base = base, .handler = handler, .context = context};
    ARRAY_FOR_EACH(trigger, &config->triggers) {
        const int result = add_trigger(made, config, trigger, error);
        if (result < 0) {
            sensors_free(made);
            return error_prefix(error, result, "%s: trigger %s", trigger->origin, trigger->name);
        }
    }
    *sensors = made;
    return 0;
}

void sensors_free(struct sensors *sensors)
{
    if (!sensors)
        return;
    ARRAY_FOR_EACH(sensor, &sensors->all) {
        watch_close((*sensor)->watch);
        pressure_close((*sensor)->pressure);
        if ((*sensor)->condition)
            formula_condition_free((*sensor)->condition);
        free(*sensor);
    }
    ARRAY_FREE(&sensors->all);
    free(sensors);
}

static void test_condition(struct sensor *sensor, const struct tally *tally)
{
    const struct trigger_config *trigger = sensor->trigger;
    if (!trigger->cgroup) {
        if (formula_condition_update(sensor->condition, tally))
            on_hit(sensor, clock_now());
        return;
    }
    const char *cgroup =
        formula_condition_update_cgroups(sensor->condition, tally, trigger->cgroup);
    if (!cgroup)
        return;
    CLEANUP(buffer_free) struct buffer cause = {0};
    buffer_printf(&cause, "%s: %s", cgroup, sensor->cause);
    sensor->sensors->handler(sensor->sensors->context, trigger,
                             cause.failed ? sensor->cause : (const char *)cause.data, clock_now());
}

void sensors_take_reading(struct sensors *sensors, const char *recorder, const struct tally *tally)
{
    ARRAY_FOR_EACH(sensor, &sensors->all)
        if ((*sensor)->condition && strcmp((*sensor)->recorder, recorder) == 0)
            test_condition(*sensor, tally);
}
