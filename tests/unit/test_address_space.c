#define UNIT_SUITE "address_space"
#include "lib/base/clock.h"
#include "lib/process/address_space.h"
#include "tests/unit/unit.h"

enum {
    PLACES = 48,
    STEPS = 200,
    SPACES = 3,
};

struct code {
    const struct module *module;
    uint64_t offset;
};

struct lookup {
    uint64_t address;
    struct code code;
};

static void remember(void *context, const struct mapping *mapping)
{
    struct lookup *lookup = context;
    lookup->code =
        (struct code){mapping->module, lookup->address - mapping->start + mapping->offset};
}

UNIT_TEST(every_address_at_every_time_is_as_in_a_table_of_all)
{
    static struct code truth[SPACES][STEPS][PLACES];
    struct module_table table = {0};
    struct module *modules[] = {module_get(&table, MODULE_FILE, "/a", NULL, 0),
                                module_get(&table, MODULE_FILE, "/b", NULL, 0), NULL};
    struct address_space *spaces[SPACES] = {0};
    for (uint64_t time = 1; time < STEPS; time++) {
        for (size_t i = 0; i < SPACES; i++)
            memcpy(truth[i][time], truth[i][time - 1], sizeof truth[i][time]);
        const size_t which = unit_random_below(SPACES), parent = unit_random_below(SPACES * 10);
        if (parent < SPACES && parent != which) {
            address_space_drop(spaces[which]);
            spaces[which] = address_space_share(spaces[parent]);
            memcpy(truth[which], truth[parent], sizeof truth[which]);
            continue;
        }
        struct mapping mapping = {.start = unit_random_below(PLACES - 12),
                                  .size = unit_random_below(12),
                                  .from = time,
                                  .until = TIME_NEVER,
                                  .module = modules[unit_random_below(COUNT_OF(modules))]};
        mapping.offset = mapping.start + unit_random_below(2);
        address_space_map(&spaces[which], &mapping);
        for (uint64_t i = 0; i < mapping.size; i++)
            truth[which][time][mapping.start + i] =
                (struct code){mapping.module, mapping.offset + i};
    }
    for (size_t i = 0; i < SPACES; i++) {
        address_space_prune(spaces[i], STEPS / 4);
        for (uint64_t time = STEPS / 4; time < STEPS; time++) {
            for (uint64_t address = 0; address < PLACES; address++) {
                const struct code *expected = &truth[i][time][address];
                struct lookup lookup = {.address = address};
                UNIT_REQUIRE(address_space_find(spaces[i], address, time, time, remember,
                                                &lookup) == (expected->module != NULL));
                UNIT_REQUIRE(!expected->module || (lookup.code.module == expected->module &&
                                                   lookup.code.offset == expected->offset));
            }
        }
        address_space_drop(spaces[i]);
    }
    module_drop(modules[0]);
    module_drop(modules[1]);
    ck_assert_ptr_null(table.tree);
}
