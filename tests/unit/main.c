#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/unit/unit.h"

enum {
    MAX_SUITES = 256,
    TIMEOUT_SECONDS = 120,
    DEFAULT_SEED = 1,
};

static struct {
    const char *name;
    TCase *tests;
} suites[MAX_SUITES];
static uint64_t random_state;

void unit_register(const char *suite, const TTest *test)
{
    size_t i = 0;
    while (suites[i].name && strcmp(suites[i].name, suite) != 0)
        if (++i == MAX_SUITES - 1)
            abort();
    if (!suites[i].name) {
        suites[i].name = suite;
        suites[i].tests = tcase_create(suite);
        tcase_set_timeout(suites[i].tests, TIMEOUT_SECONDS);
    }
    tcase_add_test(suites[i].tests, test);
}

uint64_t unit_random(void)
{
    uint64_t mixed = random_state += UINT64_C(0x9e3779b97f4a7c15);
    mixed = (mixed ^ mixed >> 32) * UINT64_C(0xd6e8feb86659fd93);
    mixed = (mixed ^ mixed >> 32) * UINT64_C(0xd6e8feb86659fd93);
    return mixed ^ mixed >> 32;
}

uint64_t unit_random_below(uint64_t bound)
{
    return unit_random() % bound;
}

int main(void)
{
    const char *seed = getenv("PERFTAPE_SEED");
    random_state = seed ? strtoull(seed, NULL, 0) : DEFAULT_SEED;
    printf("PERFTAPE_SEED=%" PRIu64 "\n", random_state);

    SRunner *runner = srunner_create(NULL);
    for (size_t i = 0; suites[i].name; i++) {
        Suite *suite = suite_create(suites[i].name);
        suite_add_tcase(suite, suites[i].tests);
        srunner_add_suite(runner, suite);
    }
    srunner_run_all(runner, CK_ENV);
    const int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
