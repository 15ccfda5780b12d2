#define UNIT_SUITE "protocol"
#include "tests/unit/unit.h"

#include "daemon/control/store_calls.h"
#include "daemon/trigger/firings.h"
#include "lib/base/clock.h"

UNIT_TEST(wall_times_are_rfc_3339_and_read_back)
{
    json_auto_t *known = wall_to_json(INT64_C(1772334720091200400));
    ck_assert_str_eq(json_string_value(known), "2026-03-01T03:12:00.091200400Z");
    for (int i = 0; i < 1000; i++) {
        const int64_t wall = (int64_t)unit_random_below(INT32_MAX * SECOND);
        json_auto_t *text = wall_to_json(wall);
        int64_t again;
        UNIT_REQUIRE(wall_from_json(text, &again) && again == wall);
    }
}

UNIT_TEST(the_default_window_ends_at_until)
{
    struct call call = call_of(METHOD_FETCH);
    call.until = (struct instant){INSTANT_WALL, 1000 * SECOND};
    struct request_range range;
    ck_assert_int_eq(range_of_call(&call, 5 * MINUTE, &range, NULL), 0);
    ck_assert_int_eq(range.since.wall, 700 * SECOND);
    ck_assert(!range.since.is_relative);
}

UNIT_TEST(a_long_listing_keeps_the_newest_and_fits_a_reply)
{
    enum {
        COUNT = 5000
    };
    char note[CALL_MAX_TEXT] = {0};
    memset(note, '\x01', sizeof note - 1);
    CLEANUP(free_pointer) struct listed_recording *pins = calloc(COUNT, sizeof *pins);
    for (size_t i = 0; i < COUNT; i++)
        pins[i] = (struct listed_recording){
            .state = RECORDING_PINNED, .path = "p", .bytes = i, .pin = {"name", "id", note, false}};

    json_auto_t *listing =
        listing_to_json(&(struct outcome){.recordings = pins, .recording_count = COUNT});
    const json_t *kept = json_object_get(listing, "pins");
    const int64_t left_out = varlink_get_integer(listing, "left_out");
    ck_assert_uint_lt(json_dumpb(listing, NULL, 0, JSON_COMPACT), VARLINK_MAX_REPLY);
    ck_assert_uint_eq(json_array_size(kept) + left_out, COUNT);
    ck_assert_int_eq(varlink_get_integer(json_array_get(kept, 0), "bytes"), left_out);
}

UNIT_TEST(endless_trigger_names_share_a_count)
{
    CLEANUP(firings_release) struct firings firings = {0};
    for (int i = 0; i < 1000; i++) {
        char name[16];
        snprintf(name, sizeof name, "job-%d", i);
        firings_of(&firings, name, false)->fired++;
    }
    ck_assert_uint_eq(firings_of(&firings, "job-0", false)->fired, 1);
    ck_assert_uint_eq(firings_of(&firings, "(other)", false)->fired, 1000 - 128);
    ck_assert_uint_eq(firings_of(&firings, "declared", true)->fired, 0);
}
