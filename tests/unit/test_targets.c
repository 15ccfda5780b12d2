#define UNIT_SUITE "targets"
#include "tests/unit/unit.h"

#include "client/control/targets.h"
#include "lib/base/cleanup.h"

UNIT_TEST(hosts_are_split_for_ssh_and_labelled_apart)
{
    static const struct {
        const char *given, *destination, *port, *socket, *label;
    } cases[] = {
        {"web1", "web1", NULL, NULL, "web1"},
        {"ops@web1:2222", "ops@web1", "2222", NULL, "web1-2"},
        {"web1/run/a:b@c", "web1", NULL, "/run/a:b@c", "web1-3"},
        {"fe80::1%eth0", "fe80::1%eth0", NULL, NULL, "fe80__1_eth0"},
        {"a@corp@[::1]:22/s", "a@corp@::1", "22", "/s", "__1"},
    };
    const char *hosts[COUNT_OF(cases)];
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        hosts[i] = cases[i].given;
    CLEANUP(targets_release) struct targets targets = {0};
    const struct invocation invocation = {.hosts = {hosts, COUNT_OF(hosts), 0}};
    ck_assert_int_eq(targets_load(&invocation, &targets, NULL), 0);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ck_assert_str_eq(targets.all.items[i].destination, cases[i].destination);
        ck_assert_pstr_eq(targets.all.items[i].port, cases[i].port);
        ck_assert_pstr_eq(targets.all.items[i].socket, cases[i].socket);
        ck_assert_str_eq(targets.all.items[i].label, cases[i].label);
    }
}
