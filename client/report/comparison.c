#include "client/report/comparison.h"

#include <strings.h>

#include "client/cli/time_option.h"
#include "client/read/sample_key.h"
#include "lib/base/cleanup.h"
#include "lib/base/clock.h"

struct presence {
    uint64_t first;
    uint64_t last;
};

static size_t key_length(const char *condition)
{
    return strcspn(condition, "!= ");
}

static bool has_key_of(const struct word_list *conditions, const char *condition)
{
    const size_t length = key_length(condition);
    ARRAY_FOR_EACH(other, conditions)
        if (key_length(*other) == length && strncasecmp(*other, condition, length) == 0)
            return true;
    return false;
}

bool base_has_key(const struct base_options *base, const char *key)
{
    return has_key_of(&base->where, key);
}

static int add_negation(struct comparison *comparison, const char *condition)
{
    const char *equals = strchr(condition, '=');
    const bool is_negated = equals > condition && equals[-1] == '!';
    CLEANUP(buffer_free) struct buffer text = {0};
    buffer_printf(&text, "%.*s%s%s", (int)(equals - condition) - is_negated, condition,
                  is_negated ? "" : "!", equals);
    const char *kept =
        text.failed ? NULL : dictionary_intern(&comparison->negations, (const char *)text.data);
    return kept && ARRAY_PUSH(&comparison->now.where, kept) ? 0 : -ENOMEM;
}

/* --base-where replaces a --where of the same key. Without one, "now" gets its negation. */
static int plan_conditions(struct comparison *comparison, const struct word_list *given,
                           const struct word_list *base, bool shares_window, struct error *error)
{
    ARRAY_FOR_EACH(condition, given)
        if (!ARRAY_PUSH(&comparison->now.where, *condition) ||
            (!has_key_of(base, *condition) && !ARRAY_PUSH(&comparison->base.where, *condition)))
            return error_no_memory(error);
    ARRAY_FOR_EACH(condition, base) {
        if (!strchr(*condition, '='))
            return error_set(error, ERROR_USAGE, "--base-where: '%s' is not KEY=GLOB", *condition);
        if (!ARRAY_PUSH(&comparison->base.where, *condition) ||
            (shares_window && !has_key_of(given, *condition) &&
             add_negation(comparison, *condition) < 0))
            return error_no_memory(error);
    }
    return 0;
}

static struct time_option moved(struct time_option time, int64_t nanoseconds)
{
    time.wall += nanoseconds;
    time.from_now += nanoseconds;
    return time;
}

static struct time_option outer(struct time_option left, struct time_option right, int direction)
{
    if (!left.is_set || !right.is_set)
        return (struct time_option){0};
    return COMPARE(left.wall, right.wall) == direction ? left : right;
}

static int plan_windows(struct comparison *comparison, struct selection *both,
                        const struct base_options *base, struct error *error)
{
    struct selection *now = &comparison->now, *before = &comparison->base;
    before->since = base->since;
    before->until = base->until;
    if (!time_option_settle_window(&before->since, &before->until,
                                   (int64_t)clock_read(CLOCK_REALTIME)))
        return error_set(error, ERROR_USAGE, "--base-since is later than --base-until");
    if (!base->until.is_set && now->since.is_set && now->since.wall > before->since.wall)
        before->until = moved(now->since, -1);
    else if (!now->since.is_set && !now->until.is_set && base->until.is_set)
        now->since = moved(before->until, 1);
    else if (!now->since.is_set && !now->until.is_set)
        return error_set(error, ERROR_USAGE, "--base-since needs --base-until, or --since");
    both->since = outer(now->since, before->since, -1);
    both->until = outer(now->until, before->until, 1);
    return 0;
}

int comparison_plan(struct comparison *comparison, struct selection *given,
                    const struct base_options *base, struct error *error)
{
    comparison->now = comparison->base = *given;
    comparison->now.where = comparison->base.where = (struct word_list){0};
    const bool shares_window = !base->since.is_set && !base->until.is_set;
    const int result =
        plan_conditions(comparison, &given->where, &base->where, shares_window, error);
    return result < 0 || shares_window ? result : plan_windows(comparison, given, base, error);
}

void comparison_release(struct comparison *comparison)
{
    ARRAY_FREE(&comparison->now.where);
    ARRAY_FREE(&comparison->base.where);
    ARRAY_FREE(&comparison->presences);
    dictionary_free(&comparison->negations);
}

int comparison_begin_side(struct comparison *comparison, struct reader *reader,
                          const struct base_options *base, bool is_base, struct error *error)
{
    int result = reader_select(reader, is_base ? &comparison->base : &comparison->now, error);
    if (result < 0)
        return result;
    size_t count;
    struct event *const *events = reader_events(reader, &count);
    ARRAY_FOR_EACH(condition, &base->where) {
        struct sample_key key;
        result =
            sample_key_parse(*condition, key_length(*condition), events, count, true, &key, error);
        if (result < 0)
            return result;
        comparison->follows_presence |= key.kind >= KEY_UNIT && key.kind <= KEY_TID;
    }
    reader_origins(reader, &count); /* no fewer than the boots */
    comparison->presences.count = 0;
    while (comparison->presences.count < count)
        if (!ARRAY_PUSH(&comparison->presences, (struct presence){TIME_NEVER, 0}))
            return error_no_memory(error);
    return 0;
}

int comparison_check_side(const struct reader *reader, struct error *error)
{
    if (!reader_coverage(reader)->has_made_up_times)
        return 0;
    return error_set(error, -ENODATA,
                     "it has no timestamps, so it has no rates to compare; record with "
                     "'perf record -T'");
}

void comparison_see_sample(struct comparison *comparison, const struct sample *sample)
{
    struct presence *presence = &comparison->presences.items[sample->origin->boot];
    presence->first = MIN(presence->first, sample->time);
    presence->last = MAX(presence->last, sample->time);
}

static bool records(const struct origin *origin, const struct event *event)
{
    for (size_t i = 0; i < origin->stream->events.count; i++)
        if (origin->events[i] == event)
            return true;
    return false;
}

struct span comparison_narrow(const struct comparison *comparison, struct span span)
{
    const struct presence *presence = &comparison->presences.items[span.origin->boot];
    span.from = MIN(MAX(span.from, presence->first), span.until);
    span.until = MAX(MIN(span.until, presence->last), span.from);
    return span;
}

uint64_t comparison_present(const struct comparison *comparison, const struct reader *reader,
                            const struct event *event)
{
    uint64_t present = 0;
    ARRAY_FOR_EACH(span, &reader_coverage(reader)->spans) {
        if (!comparison->follows_presence || !records(span->origin, event))
            continue;
        const struct span part = comparison_narrow(comparison, *span);
        present += part.until - part.from;
    }
    return present;
}

uint64_t comparison_recorded(const struct comparison *comparison, const struct reader *reader,
                             const struct event *event)
{
    const uint64_t present = comparison_present(comparison, reader, event);
    return present ? present : event->recorded;
}
