/* Finding what was at an address, and reading the names of functions and cgroups. */
#define UNIT_SUITE "naming"

#include <stdio.h>

#include "client/read/cgroup_path.h"
#include "client/read/demangle.h"
#include "lib/base/cleanup.h"
#include "lib/base/range_index.h"
#include "tests/unit/unit.h"

#define CONTAINER "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
#define POD "0f2a6c1e-5b7d-4e3a-9c8b-1d2e3f4a5b6c"

enum {
    RANGES = 60,
    SPACE = 200
};

/* The last to begin, and of those the last added. */
static int find_slowly(const struct range *ranges, uint32_t owner, uint64_t address, uint64_t time)
{
    int best = -1;
    for (int i = 0; i < RANGES; i++)
        if (ranges[i].owner == owner && ranges[i].start <= address && address <= ranges[i].last &&
            interval_holds(ranges[i].life, time) &&
            (best < 0 || ranges[i].life.from >= ranges[best].life.from))
            best = i;
    return best;
}

UNIT_TEST(the_index_agrees_with_a_linear_search)
{
    for (int round = 0; round < 100; round++) {
        CLEANUP(range_index_release) struct range_index index = {0};
        struct range ranges[RANGES];
        for (size_t i = 0; i < RANGES; i++) {
            const uint64_t start = i * 7 % RANGES * 3, from = unit_random_below(20);
            const uint64_t size = 1 + unit_random_below(1 + unit_random_below(SPACE));
            ranges[i] = (struct range){start,
                                       start + size - 1,
                                       {from, from + unit_random_below(20)},
                                       .owner = (uint32_t)unit_random_below(2)};
            range_index_add(&index, ranges[i].owner, start, size, ranges[i].life, i);
        }
        ck_assert_int_eq(range_index_finish(&index), 0);
        for (int query = 0; query < 200; query++) {
            const uint32_t owner = (uint32_t)unit_random_below(3);
            const uint64_t address = unit_random_below(SPACE), time = unit_random_below(40);
            struct interval holds = ALL_TIME;
            const struct range *found = range_index_find(&index, owner, address, time, &holds);
            const int item = found ? (int)found->item : -1;
            UNIT_REQUIRE(item == find_slowly(ranges, owner, address, time));
            UNIT_REQUIRE(item == find_slowly(ranges, owner, address, holds.from));
            UNIT_REQUIRE(item == find_slowly(ranges, owner, address, holds.until - 1));
        }
    }
}

UNIT_TEST(names_are_demangled)
{
    static const char *const cases[][2] = {
        {"_ZN4shop4Cart3addEi", "shop::Cart::add"},
        {"_ZNSt6vectorIiSaIiEE9push_backERKi@plt",
         "std::vector<int, std::allocator<int> >::push_back@plt"},
        {"_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"},
        {"_RNvCs1234_4shop8checkout", "shop::checkout"},
    };
    char text[DEMANGLED_MAX_SIZE];
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ck_assert(demangle(cases[i][0], text));
        ck_assert_str_eq(text, cases[i][1]);
    }
    ck_assert(!demangle("main", text) && !demangle("_Z", text) && !demangle("", text));
}

UNIT_TEST(a_name_that_doubles_at_every_step_is_left_alone)
{
    char name[1024] = "_Z1fI1AIiiE", text[DEMANGLED_MAX_SIZE];
    for (const char *digit = "123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"; *digit; digit++)
        sprintf(name + strlen(name), "S0_IS%c_S%c_E", *digit, *digit);
    sprintf(name + strlen(name), "Evv");
    ck_assert(!demangle(name, text));
    ck_assert_mem_eq(text, "f<A<int, int>, A<A<int, int>", 28);
}

UNIT_TEST(a_cgroup_gives_its_unit_container_and_pod)
{
    static const char *const cases[][4] = {
        {"/system.slice/nginx.service/workers", "nginx.service", "", ""},
        {"/user.slice/user@1000.service/app.slice/mail.service", "mail.service", "", ""},
        {"/system.slice/docker-" CONTAINER ".scope", "docker-" CONTAINER ".scope", CONTAINER, ""},
        {"/kubepods/burstable/pod" POD "/" CONTAINER, "", CONTAINER, POD},
        {"/kubepods.slice/kubepods-pod0f2a6c1e_5b7d_4e3a_9c8b_1d2e3f4a5b6c.slice/crio-" CONTAINER,
         "", CONTAINER, POD},
        {"/podman/" CONTAINER "0", "", "", ""},
        {"/", "", "", ""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct cgroup_names names;
        cgroup_path_parse(cases[i][0], &names);
        ck_assert_str_eq(names.unit, cases[i][1]);
        ck_assert_str_eq(names.container, cases[i][2]);
        ck_assert_str_eq(names.pod, cases[i][3]);
    }
}
