#define UNIT_SUITE "context"
#include "daemon/context/parse.h"
#include "lib/base/clock.h"
#include "lib/process/script.h"
#include "tests/unit/unit.h"

UNIT_TEST(keys_match_whole_words_and_prefixes)
{
    static const struct file_key keys[] = {
        {"full", CONTEXT_PRESSURE_IO_FULL, IN_MICROSECONDS},
        {"oom_kill", CONTEXT_MEMORY_OOM_KILLS, IN_OWN_UNIT},
        {"allocstall_", CONTEXT_MEMORY_RECLAIM_STALLS, IN_OWN_UNIT},
        {"", CONTEXT_MEMORY_LIMIT, IN_OWN_UNIT},
        {0}};
    uint64_t values[MAX_FILE_KEYS];
    ck_assert_uint_eq(parse_keys("some avg10=1.50 total=9\nfull avg10=2.00 total=7\n"
                                 "oom_kill_disable 1\noom_kill 2\nallocstall_dma 3\n"
                                 "allocstall_normal 4\nmax\n",
                                 keys, values),
                      7);
    ck_assert_uint_eq(values[0], 7000);
    ck_assert_uint_eq(values[1], 2);
    ck_assert_uint_eq(values[2], 7);
}

UNIT_TEST(cpu_time_leaves_out_idle_and_guests_which_user_time_holds)
{
    struct cpu_times times;
    ck_assert(parse_cpu_times("cpu  1 2 4 8 16 32 64 128 256 512\ncpu0 1", &times));
    const uint64_t tick = times.stolen / 128;
    ck_assert_uint_eq(tick, 10 * MILLISECOND);
    ck_assert_uint_eq(times.used, 103 * tick);
    ck_assert(!parse_cpu_times("cpu  1 2 3\n4 5 6 7 8", &times));
}

UNIT_TEST(a_cgroup_holds_only_those_below_it)
{
    ck_assert(context_cgroup_holds("/a", "/a") && context_cgroup_holds("/a", "/a/b"));
    ck_assert(context_cgroup_holds("/", "/a"));
    ck_assert(!context_cgroup_holds("/a", "/ab") && !context_cgroup_holds("/a/b", "/a"));
    ck_assert(!context_cgroup_holds("vda", "vda") && !context_cgroup_holds(NULL, "/a"));
}

UNIT_TEST(only_a_script_is_taken_from_a_command_line)
{
    static const char *const cases[][2] = {
        {"/bin/bash /a.sh secret ", "/a.sh"},
        {"bash -eu -o pipefail a.sh ", "a.sh"},
        {"bash -euo pipefail -- a.sh ", "a.sh"},
        {"/usr/bin/python3.11 -uW ignore -Xdev a.py secret ", "a.py"},
        {"perl5.36.0 -w -Ilib a.pl ", "a.pl"},
        {"node --max-old-space-size=512 a.js ", "a.js"},
        {"bash -c secret secret ", NULL},
        {"bash -ec secret ", NULL},
        {"bash -s secret ", NULL},
        {"bash - secret ", NULL},
        {"python3 -c secret ", NULL},
        {"python3 -m tool secret ", NULL},
        {"python3 - secret ", NULL},
        {"python3 -- - secret ", NULL},
        {"perl -we secret ", NULL},
        {"node --eval=1 secret ", NULL},
        {"node --token secret ", NULL},
        {"php -r secret ", NULL},
        {"ssh secret ", NULL},
        {"shred secret ", NULL},
        {"python3-config secret ", NULL},
        {"bash /cut/sho", NULL},
        {"bash ", NULL},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        uint8_t arguments[64];
        const size_t size = strlen(cases[i][0]);
        for (size_t at = 0; at < size; at++)
            arguments[at] = cases[i][0][at] == ' ' ? 0 : (uint8_t)cases[i][0][at];
        ck_assert_pstr_eq(script_find((struct bytes){arguments, size}), cases[i][1]);
    }
}
