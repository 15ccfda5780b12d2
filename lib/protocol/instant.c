#include "lib/protocol/instant.h"

#include <stdlib.h>
#include <string.h>

#include "lib/base/clock.h"

#define NANOSECOND_DIGITS 9

bool instant_put(json_t *object, const char *key, struct instant instant)
{
    if (instant.kind == INSTANT_UNSET)
        return true;
    json_t *value = json_pack("{sI}", instant.kind == INSTANT_WALL ? "wall" : "from_now",
                              (json_int_t)instant.nanoseconds);
    return json_object_set_new(object, key, value) == 0;
}

bool instant_parse(const json_t *value, struct instant *instant)
{
    const json_t *wall = json_object_get(value, "wall");
    const json_t *from_now = json_object_get(value, "from_now");
    if (json_is_integer(wall) == json_is_integer(from_now))
        return false;
    *instant = json_is_integer(wall)
                   ? (struct instant){INSTANT_WALL, json_integer_value(wall)}
                   : (struct instant){INSTANT_FROM_NOW, json_integer_value(from_now)};
    return true;
}

int64_t wall_add(int64_t wall, int64_t nanoseconds)
{
    int64_t sum;
    if (__builtin_add_overflow(wall, nanoseconds, &sum))
        return nanoseconds > 0 ? INT64_MAX : 0;
    return sum < 0 ? 0 : sum;
}

int64_t instant_resolve(struct instant instant, int64_t wall_now, int64_t fallback)
{
    if (instant.kind == INSTANT_UNSET)
        return fallback;
    return wall_add(instant.kind == INSTANT_WALL ? 0 : wall_now, instant.nanoseconds);
}

json_t *wall_to_json(int64_t wall)
{
    const struct timespec time = clock_timespec(wall < 0 ? 0 : (uint64_t)wall);
    struct tm parts;
    char date[32];
    if (!gmtime_r(&time.tv_sec, &parts) || !strftime(date, sizeof date, "%FT%T", &parts))
        return NULL;
    return json_sprintf("%s.%09ldZ", date, (long)time.tv_nsec);
}

bool wall_from_json(const json_t *value, int64_t *wall)
{
    struct tm parts = {0};
    const char *text = json_string_value(value);
    const char *fraction = text ? strptime(text, "%Y-%m-%dT%H:%M:%S.", &parts) : NULL;
    if (!fraction || strspn(fraction, "0123456789") != NANOSECOND_DIGITS)
        return false;
    int64_t whole;
    if (__builtin_mul_overflow((int64_t)timegm(&parts), (int64_t)SECOND, &whole))
        return false;
    *wall = wall_add(whole, strtol(fraction, NULL, 10));
    return true;
}

json_t *window_to_json(int64_t wall_from, int64_t wall_until)
{
    json_auto_t *from = wall_to_json(wall_from);
    json_auto_t *until = wall_to_json(wall_until);
    const int64_t offset = clock_wall_offset(0);
    if (wall_from < offset)
        return json_pack("{sO sO}", "wall_from", from, "wall_until", until);
    return json_pack("{sO sO sI sI}", "wall_from", from, "wall_until", until, "from",
                     (json_int_t)wall_add(wall_from, -offset), "until",
                     (json_int_t)wall_add(wall_until, -offset));
}
