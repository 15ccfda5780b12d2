#define UNIT_SUITE "event_spec"

#include <errno.h>
#include <linux/hw_breakpoint.h>

#include "tests/unit/scratch.h"
#include "tests/unit/unit.h"

static struct event_list list;
static struct error error;

static int try_parse(const char *text, enum event_use use)
{
    event_list_release(&list);
    const int result = event_list_parse(&list, text, use, "here", scratch_event_roots(), &error);
    return result < 0 ? result : event_list_name(&list, NULL, &error);
}

static const struct event_spec *parse_as(const char *text, enum event_use use)
{
    ck_assert_msg(try_parse(text, use) == 0, "%s", error.message);
    return list.items;
}

static const struct event_spec *parse(const char *text)
{
    return parse_as(text, EVENT_USE_SAMPLED);
}

UNIT_TEST(each_kind_of_event_selects_what_the_kernel_documents)
{
    static const struct {
        const char *text, *name;
        uint32_t type;
        uint64_t config, config1;
    } cases[] = {
        {"cycles", "cycles", 0, 0, 0},
        {"branches:u", "branches", 0, 4, 0},
        {" page-faults/period=1/ ", "page-faults", 1, 2, 0},
        {"LLC-load-misses", "LLC-load-misses", 3, 0x10002, 0},
        {"dTLB-stores", "dTLB-stores", 3, 0x103, 0},
        {"r1a8:k", "r1a8", 4, 0x1a8, 0},
        {"cpu/event=0x3c,umask=2,edge,period=9/u", "cpu/event=0x3c,umask=2,edge/", 4, 0x4023c, 0},
        {"cpu/event=0x1c2/", "cpu/event=0x1c2/", 4, 0x1000000c2, 0},
        {"cpu/r1a8/", "cpu/r1a8/", 4, 0x1a8, 0},
        {"cpu/ldlat=30,mem-loads/", "cpu/ldlat=30,mem-loads/", 4, 0x1cd, 30},
        {"cpu/asks,umask=5/", "cpu/asks,umask=5/", 4, 0x501, 0},
        {"mem-loads:pp", "mem-loads", 4, 0x1cd, 3},
        {"uncore/config=5,name=traffic/", "traffic", 17, 5, 0},
        {"sched:sched_switch:k", "sched:sched_switch", 2, 301, 0},
        {"mem:0x1000/8:w/period=2/u", "mem:0x1000/8:w", 5, 0, 0x1000},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct event_spec *event = parse(cases[i].text);
        ck_assert_uint_eq(list.count, 1);
        ck_assert_str_eq(event->name, cases[i].name);
        ck_assert_uint_eq(event->attr.type, cases[i].type);
        ck_assert_uint_eq(event->attr.config, cases[i].config);
        ck_assert_uint_eq(event->attr.config1, cases[i].config1);
    }
    ck_assert(list.items->attr.bp_len == 8 && list.items->attr.bp_type == HW_BREAKPOINT_W);
    ck_assert_str_eq(parse("uncore//")->pmu_cpus, "0,8");
}

UNIT_TEST(only_the_reference_is_timed_unless_an_event_asks)
{
    const struct event_spec *events =
        parse_as("cpu-clock,cs,faults/time=10us/,oom:victim/time/", EVENT_USE_REFERENCE);
    const uint64_t resolutions[] = {1, 0, 10000, 1};
    for (size_t i = 0; i < COUNT_OF(resolutions); i++) {
        ck_assert_uint_eq(events[i].time_resolution, resolutions[i]);
        ck_assert_int_eq(events[i].is_reference, i == 0);
        ck_assert_uint_eq(events[i].attr.freq, i == 0);
        ck_assert_uint_eq(events[i].attr.sample_period, i == 0 ? DEFAULT_FREQUENCY : 1);
    }
    ck_assert_int_eq(try_parse("cs/time=0/", EVENT_USE_REFERENCE), -EINVAL);
}

UNIT_TEST(terms_and_modifiers_reach_the_event)
{
    const struct event_spec *event =
        parse("cycles/freq=2k, call-graph=dwarf,stack-size=1001,max-stack=9,addr/upp");
    ck_assert(event->attr.freq && event->attr.sample_freq == 2000 && event->has_address);
    ck_assert(event->call_graph == CALL_GRAPH_DWARF && event->stack_size == 1008);
    ck_assert(event->max_stack == 9 && event->attr.precise_ip == 2);
    ck_assert(event->attr.exclude_kernel && !event->attr.exclude_user);
    ck_assert_str_eq(parse("oom:victim/filter='f == \"/a,b}\"'/")->filter, "f == \"/a,b}\"");
    ck_assert_str_eq(parse("oom:victim/filter=\"f == \\\"x\\\"\"/")->filter, "f == \"x\"");
    ck_assert_str_eq(parse("oom:victim/filter=id == 1/")->filter, "id == 1");
}

UNIT_TEST(a_glob_gives_each_match_the_dropped_fields_that_it_has)
{
    const struct event_spec *events = parse("sch*:sched_*/drop-fields=\"comm,prev_comm\"/");
    ck_assert_uint_eq(list.count, 2);
    ck_assert(events[0].dropped_fields.count == 1 && events[1].dropped_fields.count == 1);
    ck_assert_str_eq(events[0].dropped_fields.items[0], "prev_comm");
    ck_assert_str_eq(events[1].dropped_fields.items[0], "comm");
    ck_assert_str_eq(events[1].spelling, "sched:sched_wakeup/drop-fields=\"comm,prev_comm\"/");
}

UNIT_TEST(a_group_shares_its_modifiers_and_may_be_read_by_its_leader)
{
    const struct event_spec *events = parse("cs,{cycles/period=5/, instructions}:Su");
    ck_assert(events[1].reads_group && events[1].followers == 1 && !events[1].is_counted);
    ck_assert(events[2].is_counted && events[2].leader_distance == 1);
    ck_assert(events[2].attr.exclude_kernel && events[2].attr.sample_period == 0);
    ck_assert(!events[0].attr.exclude_kernel);
    ck_assert_str_eq(events[2].spelling, "instructions:Su");
}

UNIT_TEST(names_keep_their_modifiers_only_to_differ)
{
    const struct event_spec *events = parse("cycles:u,cycles:k,cycles,instructions:u");
    const char *const names[] = {"cycles:u", "cycles:k", "cycles", "instructions"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        ck_assert_str_eq(events[i].name, names[i]);
    ck_assert_int_eq(try_parse("cs/period=1/,cs/period=2/", EVENT_USE_SAMPLED), -EINVAL);
    ck_assert_ptr_nonnull(strstr(error.message, "name="));
}

UNIT_TEST(a_bad_event_is_refused_with_its_cause)
{
    static const struct {
        const char *text;
        int code;
        const char *cause;
    } cases[] = {
        {"cs,page-falts", -ENOENT, "did you mean 'page-faults'"},
        {"sched:sched_swich", -ENOENT, "did you mean 'sched:sched_switch'"},
        {"nothing:*", -ENOENT, "no such tracepoint"},
        {"gpu/event=1/", -ENOENT, "or PMU 'gpu'"},
        {"cpu/colour=1/", -ENOENT, "no event or term 'colour'"},
        {"cpu/umask=256/", -EINVAL, "too large"},
        {"cpu/asks/", -EINVAL, "umask=NUMBER"},
        {"cs/perod=1/", -EINVAL, "did you mean 'period'"},
        {"cs/period=0/", -EINVAL, "from 1"},
        {"cs/period=1,freq=1/", -EINVAL, "not both"},
        {"cs/period=1", -EINVAL, "must end with '/'"},
        {"cs/time=2s/", -EINVAL, "1us to 1s"},
        {"cs/call-graph=lbr/", -EINVAL, "auto, fp, dwarf or no"},
        {"cs/stack-size=8/", -EINVAL, "needs call-graph=dwarf"},
        {"cs/filter=a/", -EINVAL, "only a tracepoint"},
        {"oom:victim/filter=\"a/", -EINVAL, "quote is not closed"},
        {"sched:sched_switch/drop-fields=comm/", -EINVAL, "no field 'comm'"},
        {"cs:z", -EINVAL, "unknown modifier"},
        {"cs faults", -EINVAL, "commas"},
        {"{cs,faults", -EINVAL, "must end with '}'"},
        {"cs,", -EINVAL, "name is missing"},
        {"mem:here", -EINVAL, "mem:ADDRESS"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ck_assert_int_eq(try_parse(cases[i].text, EVENT_USE_SAMPLED), cases[i].code);
        ck_assert_msg(strstr(error.message, cases[i].cause), "%s", error.message);
        ck_assert_uint_eq(list.count, 0);
    }
}

UNIT_TEST(a_missing_tracefs_gets_the_command_that_mounts_it)
{
    const struct event_roots bare = {scratch_path("none"), scratch_path("none")};
    ck_assert_int_eq(event_list_parse(&list, "sched:x", EVENT_USE_SAMPLED, "", &bare, &error),
                     -ENOENT);
    ck_assert_ptr_nonnull(strstr(error.message, "mount -t tracefs"));
}

static int list_event(void *listing, const char *name, const char *kind)
{
    if (strcmp(kind, "pmu") == 0 || strcmp(kind, "tracepoint") == 0)
        buffer_printf(listing, "%s ", name);
    return 0;
}

UNIT_TEST(the_catalog_lists_events_and_no_control_files)
{
    struct buffer listing = {0};
    ck_assert_int_eq(event_catalog_visit(scratch_event_roots(), list_event, &listing, &error), 0);
    ck_assert_str_eq((const char *)listing.data,
                     "cpu/asks/ cpu/mem-loads/ oom:victim sched:sched_switch sched:sched_wakeup ");
    buffer_free(&listing);
}
