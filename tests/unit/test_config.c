#define UNIT_SUITE "config"

#include <errno.h>

#include "daemon/config/config.h"
#include "daemon/config/ring_size.h"
#include "lib/base/clock.h"
#include "lib/base/quantity.h"
#include "tests/unit/scratch.h"
#include "tests/unit/unit.h"

static struct config *config;
static struct error error;

static int try_load(const char *text)
{
    config_free(config);
    config = NULL;
    const struct config_arguments arguments = {.file = scratch_write("main.conf", text),
                                               .roots = scratch_event_roots()};
    return config_load(&arguments, &config, &error);
}

static const struct recorder_config *load(const char *text)
{
    ck_assert_msg(try_load(text) == 0, "%s", error.message);
    return config->recorders.items[0];
}

static char *print(void)
{
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    config_print(config, out);
    fclose(out);
    return text;
}

static const char every_key[] =
    "[daemon]\ndirectory = /d\nsocket = /s\ngroup = 0\nadmin-group = 1\ntrigger-socket = /t\n"
    "trigger-group = 2\nallow-record = no\nkeep-free = 3G\npin-size = 1.5G\nsync-every = 90s\n"
    "label.role = \"front # end\"\n"
    "[recorder fleet]\nreference = cpu-clock/freq=99,call-graph=fp/\n"
    "event = oom:victim/filter=\"comm == 'a #b'\"/ # why\noptional-event = cycles\n"
    "counter = {cs,faults}:u\nread-every = 10ms\ncalls = /bin/x:f*\nscope = unit:nginx\n"
    "cpus = 4-6, 1\nautostart = no\nsymbols = off\nring-size = 1M\naux-size = 2M\n"
    "max-rate = 200k\nmode = flight\nflight-size = 8M\nflush-every = 250ms\nrotate-size = 1M\n"
    "rotate-every = 1h 30min\nkeep-size = unlimited\nkeep-for = 2d\n"
    "[trigger oom kill]\nbefore = 1min\nafter = 0\nrecorders = fleet\nstart = fleet\n"
    "event = oom:victim\npressure = memory full 150ms per 2s\nwhen = cs / #num_cpus > 2 for 10s\n";

UNIT_TEST(every_key_is_read_and_printed_so_that_it_reads_the_same)
{
    load(every_key);
    char *printed = print();
    const struct recorder_config *recorder = load(printed);
    char *again = print();
    ck_assert_str_eq(printed, again);
    free(printed);
    free(again);

    ck_assert(config->keep_free == 3 * GIB && config->pin_size == 1536 * MIB);
    ck_assert(config->admin_group.id == 1 && config->trigger_group.id == 2 &&
              !config->allow_record);
    ck_assert_str_eq(config->labels.items[0].value, "front # end");
    ck_assert(recorder->events.count == 3 && recorder->counters.count == 2);
    ck_assert_str_eq(recorder->events.items[1].filter, "comm == 'a #b'");
    ck_assert(recorder->events.items[2].is_optional && recorder->max_rate == 200000);
    ck_assert(recorder->scope.kind == SCOPE_UNIT && text_equal(recorder->scope.target, "nginx"));
    ck_assert_uint_eq(recorder->cpus.count, 4);
    ck_assert(recorder->cpus.items[0] == 1 && recorder->cpus.items[3] == 6);
    ck_assert(recorder->store.mode == MODE_FLIGHT && recorder->store.sync_every == 90 * SECOND);
    ck_assert(recorder->store.rotate_every == 90 * MINUTE && !recorder->store.is_always_on);
    ck_assert(recorder->store.keep_size == CONFIG_UNLIMITED && !recorder->symbols);

    const struct trigger_config *trigger = config_find_trigger(config, "oom kill");
    ck_assert(trigger->before == MINUTE && trigger->after == 0 && trigger->cooldown == MINUTE);
    ck_assert(trigger->pressure.is_full && trigger->pressure.stall == 150 * MILLISECOND);
    ck_assert_str_eq(trigger->pressure.path, "/proc/pressure/memory");
    ck_assert_str_eq(trigger->when, "cs / #num_cpus > 2 for 10s");
}

UNIT_TEST(a_file_as_people_type_it_means_the_same_as_a_clean_one)
{
    load("[recorder a]\nevent = cs\nevent = faults\nkeep-size = 1G\n[daemon]\nlabel.x = y\n");
    char *clean = print();
    struct buffer long_line = {0};
    buffer_printf(&long_line,
                  "[recorder a]\nevent = cs #%60000s\nevent =%9000s\nkeep-size=1G\n"
                  "[daemon]\nlabel.x=y",
                  "x", "faults");
    const char *const variants[] = {
        "\xef\xbb\xbf[recorder a]\r\nevent = cs\r\nevent = faults\r\nkeep-size = 1G\r\n"
        "[daemon]\r\nlabel.x = y\r\n",
        "[recorder a]\revent = cs\revent = faults\rkeep-size = 1G\r[daemon]\rlabel.x = y",
        "  [ Recorder  a ]\n\tEVENT=cs\n    Event = faults\n  KEEP_SIZE = 1 GiB \n"
        "[DAEMON]\n\xc2\xa0LABEL.X =\xc2\xa0y\n",
        "; it's mine\n[recorder \"a\"] # one\nevent = cs ; two\n\nevent = \"faults\"\t# three\n"
        "keep-size = '1g'\n[daemon]\nlabel.x = y # bob's\n",
        (const char *)long_line.data,
    };
    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        load(variants[i]);
        char *printed = print();
        ck_assert_str_eq(printed, clean);
        free(printed);
    }
    buffer_free(&long_line);
    free(clean);
}

UNIT_TEST(drop_ins_override_append_and_reset_in_lexical_order)
{
    scratch_write("conf.d/20-b.conf", "[recorder a]\nevent = migrations\nkeep-for =\n"
                                      "ring-size = 1M\n[daemon]\nlabel.gone =\n");
    scratch_write("conf.d/10-a.conf", "[recorder a]\nevent =\nevent = faults\nring-size = 4M\n"
                                      "reference = task-clock\n");
    scratch_write("conf.d/30-c.conf.bak", "junk");
    const struct recorder_config *recorder =
        load("[daemon]\nlabel.gone = 1\nlabel.kept = 2\n[recorder a]\nevent = not:here\n"
             "reference = nor:this\nkeep-for = 1h\n");
    const char *const names[] = {"task-clock", "faults", "migrations"};
    ck_assert_uint_eq(recorder->events.count, COUNT_OF(names));
    for (size_t i = 0; i < COUNT_OF(names); i++)
        ck_assert_str_eq(recorder->events.items[i].name, names[i]);
    ck_assert(recorder->ring_size == MIB && recorder->store.keep_for == 7 * DAY);
    ck_assert(config->labels.count == 1 && text_equal(config->labels.items[0].key, "kept"));
}

static void require_sizes(const char *terms, uint64_t cpus, uint64_t lockable, uint64_t ring,
                          uint32_t stack)
{
    char text[128];
    snprintf(text, sizeof text, "[recorder a]\nring-size = 1G\nreference = cpu-clock/%s/\n", terms);
    struct recorder_config recorder = *load(text);
    recorder.ring_size = 0;
    ring_size_choose(&recorder, cpus, lockable);
    ck_assert_uint_eq(recorder.ring_size, ring);
    ck_assert_uint_eq(recorder.events.items[0].stack_size, stack);
}

UNIT_TEST(rings_grow_for_stacks_as_far_as_the_host_allows)
{
    require_sizes("freq=99,call-graph=auto", 2, UINT64_MAX, 2 * MIB, 32768);
    require_sizes("freq=99,call-graph=auto", 256, 4 * GIB, 2 * MIB, 32768);
    require_sizes("freq=1999,call-graph=fp", 2, UINT64_MAX, 2 * MIB, 0);
    require_sizes("period=500000,call-graph=auto", 2, UINT64_MAX, 32 * MIB, 32768);
    require_sizes("freq=1999,call-graph=auto", 64, UINT64_MAX, 8 * MIB, 32768);
    require_sizes("freq=1999,call-graph=auto", 16, 16 * MIB, 2 * MIB, 8192);
    require_sizes("freq=1999,call-graph=auto,stack-size=32K", 16, 16 * MIB, 2 * MIB, 32768);
}

UNIT_TEST(an_optional_event_is_skipped_only_if_the_host_lacks_it)
{
    ck_assert_uint_eq(load("[recorder a]\nevent = cs\noptional-event = no:such\n")->events.count,
                      1);
    ck_assert_ptr_nonnull(strstr(config->warnings.items[0], "main.conf:3: skipping"));
    ck_assert_int_eq(try_load("[recorder a]\nevent = cs\noptional-event = cycles/x/\n"), -EINVAL);
}

UNIT_TEST(a_mistake_gets_its_file_line_and_cause)
{
    static const char *const cases[][2] = {
        {"keep-sise = 1G", ":3: unknown key 'keep-sise' in [recorder] (did you mean 'keep-size'?)"},
        {"keep-free = 1G", ":3: the key 'keep-free' belongs in [daemon]"},
        {"keep-for = 7", ":3: keep-for: '7' is not a duration"},
        {"keep-size = 0", ":3: keep-size: it must be at least 1K, or 'unlimited'"},
        {"read-every = 1ms", ":3: read-every: it must be at least 10ms"},
        {"symbols = maybe", ":3: symbols: 'maybe' is not"},
        {"scope = pid:me", ":3: scope: 'pid:me' is not"},
        {"scope = command", ":3: 'scope = command' needs one"},
        {"cpus = 3-1", ":3: cpus: '3-1' is not"},
        {"event = cs", ":3: two events are called 'cs'"},
        {"\n\nevent = cpu-clok", ":5: event 'cpu-clok': this host has no event"},
        {"formulas = nothing", ":3: "},
        {"just words", ":3: expected 'key = value'"},
        {"[recorder]", ":3: the section needs a name"},
        {"[recorder ../up]", ":3: '../up' cannot name"},
        {"[recorder pinned]", ":3: 'pinned' is where pins are kept"},
        {"[recorder b]", ":3: the recorder 'b' records nothing"},
        {"[recoder b]", ":3: unknown section"},
        {"[trigger t]\nstart = b", ":4: start: there is no [recorder b]"},
        {"[trigger t]\nevent = cs", ":4: only a tracepoint"},
        {"[trigger t]\npressure = memory 1s", ":4: pressure: write it as"},
        {"[daemon]\ngroup = no-such-group", ":4: group: there is no group"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char text[256], wanted[256];
        snprintf(text, sizeof text, "[recorder a]\nevent = cs\n%s\n", cases[i][0]);
        snprintf(wanted, sizeof wanted, "main.conf%s", cases[i][1]);
        ck_assert_int_lt(try_load(text), 0);
        ck_assert_msg(strstr(error.message, wanted), "%s", error.message);
    }
}

UNIT_TEST(only_a_change_of_what_is_captured_needs_a_new_stream)
{
    static const struct {
        const char *line;
        bool is_same;
    } cases[] = {
        {"keep-size = 1M", true},        {"flush-every = 5s", true}, {"mode = flight", true},
        {"event = faults", false},       {"cpus = 0", false},        {"scope = pid:1", false},
        {"event =\nevent = cs:u", false}};
    load("[recorder a]\nevent = cs\n");
    struct recorder_config *first = recorder_config_hold(config->recorders.items[0]);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char text[256];
        snprintf(text, sizeof text, "\n[recorder a]\nevent = cs\n%s\n", cases[i].line);
        ck_assert_int_eq(recorder_config_same_capture(first, load(text)), cases[i].is_same);
    }
    recorder_config_drop(first);
}

UNIT_TEST(a_command_needs_no_file)
{
    const struct config_arguments arguments = {.has_command = true};
    ck_assert_int_eq(config_load(&arguments, &config, &error), 0);
    const struct recorder_config *recorder = config->recorders.items[0];
    ck_assert_str_eq(config->directory, "perftape.data");
    ck_assert_ptr_null(config->socket);
    ck_assert_str_eq(recorder->events.items[0].spelling, DEFAULT_TASK_REFERENCE);
    ck_assert(recorder->scope.kind == SCOPE_COMMAND && !recorder->store.is_always_on);
}
