/* What every unit test uses. `CK_RUN_SUITE=NAME build/unit-tests` runs one file's tests. */
#pragma once

#include <check.h>
#include <stdint.h>

void unit_register(const char *suite, const TTest *test);

/* Defines a test, and adds it to the suite that the file names in UNIT_SUITE. */
#define UNIT_TEST(name)                                                                            \
    static void name##_body(void);                                                                 \
    START_TEST(name)                                                                               \
    {                                                                                              \
        name##_body();                                                                             \
    }                                                                                              \
    END_TEST                                                                                       \
    __attribute__((constructor)) static void name##_register(void)                                 \
    {                                                                                              \
        unit_register(UNIT_SUITE, name);                                                           \
    }                                                                                              \
    static void name##_body(void)

/* Each test's random numbers start from the seed that is printed, which PERFTAPE_SEED sets. */
uint64_t unit_random(void);
uint64_t unit_random_below(uint64_t bound);

/* Unlike Check's own, this does no I/O while it holds, so it suits a loop. */
#define UNIT_REQUIRE(condition)                                                                    \
    do {                                                                                           \
        if (!(condition))                                                                          \
            ck_abort_msg("%s", #condition);                                                        \
    } while (0)
