#include "client/control/ask.h"
#include "lib/base/clock.h"

#define LONGEST_SHOWN (36500.0 * DAY)

static struct quantity duration_of(const json_t *object, const char *key)
{
    if (!json_is_number(json_object_get(object, key)))
        return (struct quantity){"-"};
    const double nanoseconds = MAX(varlink_get_number(object, key), 0) * SECOND;
    return quantity_duration((uint64_t)MIN(nanoseconds, LONGEST_SHOWN));
}

static uint64_t rate_of(const json_t *object, const char *key)
{
    return (uint64_t)MIN(MAX(varlink_get_number(object, key), 0) + 0.5, 1e18);
}

static struct quantity quota_of(const json_t *object)
{
    return varlink_get_integer(object, "quota") ? answer_size(object, "quota")
                                                : (struct quantity){"no limit"};
}

static void print_daemon(const struct answer *answer)
{
    const json_t *status = answer->reply;
    const json_t *pins = json_object_get(status, "pins");
    const json_t *disk = json_object_get(status, "disk");
    answer_print(answer, "perftaped %s on %s, pid %lld", varlink_get_text(status, "version"),
                 varlink_get_text(status, "host"), (long long)varlink_get_integer(status, "pid"));
    answer_print(answer, "  up         %s, using %s of CPU and %s of memory",
                 duration_of(status, "uptime_seconds").text,
                 duration_of(status, "cpu_seconds").text,
                 answer_size(status, "resident_bytes").text);
    answer_print(answer, "  directory  %s (%s free, keeping %s)",
                 varlink_get_text(status, "directory"), answer_size(disk, "free").text,
                 answer_size(disk, "keep_free").text);
    answer_print(answer, "  pins       %s, %s of %s", answer_count(pins, "count").text,
                 answer_size(pins, "bytes").text, quota_of(pins).text);
    if (varlink_get_integer(status, "temporary_recorders") > 0)
        answer_print(answer, "  temporary  %s recording now",
                     answer_count(status, "temporary_recorders").text);

    const char *key;
    json_t *item;
    json_object_foreach(json_object_get(status, "labels"), key, item)
        answer_print(answer, "  label      %s = %s", key,
                     json_is_string(item) ? json_string_value(item) : "");
    size_t index;
    json_array_foreach(json_object_get(status, "triggers"), index, item)
        answer_print(answer, "  trigger    %s: %s fired, %s suppressed",
                     varlink_get_text(item, "name"), answer_count(item, "fired").text,
                     answer_count(item, "suppressed").text);
}

static void print_events(const struct answer *answer, const json_t *recorder)
{
    size_t index;
    const json_t *item;
    json_array_foreach(json_object_get(recorder, "events"), index, item) {
        const long long thinning = varlink_get_integer(item, "thinning");
        char ceiling[64] = "";
        if (thinning > 1)
            snprintf(ceiling, sizeof ceiling, ", thinned to 1 in %lld by max-rate", thinning);
        const char *reason = json_string_value(json_object_get(item, "unpacked_because"));
        const char *way = json_is_true(json_object_get(item, "packed")) ? ", packed" : "";
        answer_print(answer, "  event      %s: %s samples, %s lost%s%s%s",
                     varlink_get_text(item, "name"), answer_count(item, "samples").text,
                     answer_count(item, "lost").text,
                     thinning == 0 ? ", paused by max-rate" : ceiling,
                     reason ? ", not packed because " : way, reason ? reason : "");
    }
    json_array_foreach(json_object_get(recorder, "formulas"), index, item)
        if (json_is_number(json_object_get(item, "value")))
            answer_print(answer, "  formula    %s.%s = %.4g", varlink_get_text(item, "set"),
                         varlink_get_text(item, "name"), varlink_get_number(item, "value"));
}

static void print_trouble(const struct answer *answer, const json_t *recorder)
{
    size_t index;
    const json_t *loss;
    json_array_foreach(json_object_get(recorder, "losses"), index, loss)
        if (varlink_get_integer(loss, "lost") > 0)
            answer_print(answer, "  lost       %s (%s)", answer_count(loss, "lost").text,
                         varlink_get_text(loss, "cause"));
    if (varlink_get_integer(recorder, "throttles") > 0)
        answer_print(answer, "  throttled  %s times", answer_count(recorder, "throttles").text);
    if (varlink_get_number(recorder, "shed_seconds") > 0)
        answer_print(answer, "  shed       for %s in all, to keep to max-rate",
                     duration_of(recorder, "shed_seconds").text);
    if (json_object_get(recorder, "waits_missing"))
        answer_print(answer, "  no waits   because %s",
                     varlink_get_text(recorder, "waits_missing"));
    if (json_object_get(recorder, "write_error"))
        answer_print(answer, "  ERROR      %s", varlink_get_text(recorder, "write_error"));
}

static void print_recorder(const struct answer *answer, const json_t *recorder)
{
    answer_print(answer, "%s", "");
    answer_print(answer, "recorder %s: %s, %s", varlink_get_text(recorder, "name"),
                 varlink_get_text(recorder, "state"), varlink_get_text(recorder, "mode"));
    if (json_object_get(recorder, "stops_in_seconds"))
        answer_print(answer, "  stops in   %s", duration_of(recorder, "stops_in_seconds").text);
    answer_print(answer, "  samples    %s, %s lost", answer_count(recorder, "samples").text,
                 answer_count(recorder, "lost").text);
    print_trouble(answer, recorder);
    answer_print(answer, "  rate       %s samples and %s a second",
                 quantity_count(rate_of(recorder, "sample_rate")).text,
                 quantity_size(rate_of(recorder, "byte_rate")).text);
    if (varlink_get_integer(recorder, "max_rate") > 0)
        answer_print(answer, "  max-rate   %s samples a second",
                     answer_count(recorder, "max_rate").text);
    answer_print(answer, "  holds      %s of %s", answer_size(recorder, "bytes_held").text,
                 quota_of(recorder).text);
    if (json_object_get(recorder, "wall_oldest"))
        answer_print(answer, "  oldest     %s, %s ago",
                     answer_time(answer, recorder, "wall_oldest", 0).text,
                     duration_of(recorder, "held_seconds").text);
    if (json_object_get(recorder, "quota_seconds"))
        answer_print(answer, "  history    lasts %s%s", duration_of(recorder, "quota_seconds").text,
                     json_equal(json_object_get(recorder, "quota_seconds"),
                                json_object_get(recorder, "keep_for_seconds"))
                         ? ", the limit of keep-for"
                         : " at this rate, until the quota is full");
    print_events(answer, recorder);
}

static int print_status(const struct answer *answer)
{
    print_daemon(answer);
    size_t index;
    const json_t *recorder;
    json_array_foreach(json_object_get(answer->reply, "recorders"), index, recorder)
        print_recorder(answer, recorder);
    return 0;
}

static int run(struct invocation *invocation, struct error *error)
{
    const struct call call = call_of(METHOD_STATUS);
    return ask(invocation, &call, NULL, print_status, error);
}

const struct command command_status = {
    .name = "status",
    .summary = "show the recorders, their rates and loss, and how much time they hold",
    .run = run,
};
