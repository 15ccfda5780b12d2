#define UNIT_SUITE "capture"

#include "daemon/drain/batch_pool.h"
#include "daemon/events/attributes.h"
#include "daemon/events/pairs.h"
#include "daemon/recorder/shedder.h"
#include "lib/base/clock.h"
#include "tests/unit/unit.h"

static const struct attribute_needs needs = {.counts_lost = true, .payload_has_thread = true};

UNIT_TEST(only_precise_untimed_samples_at_a_fixed_period_are_batched)
{
    const struct event_spec batched = {.attr = {.precise_ip = 2, .sample_period = 10007}};
    struct event_spec others[] = {batched, batched, batched, batched};
    others[0].attr.precise_ip = 0;
    others[1].attr.freq = 1;
    others[2].time_resolution = 1;
    others[3].call_graph = CALL_GRAPH_FP;

    struct perf_event_attr attributes = attributes_for(&batched, &needs);
    ck_assert(attributes_allow_batching(&attributes));
    ck_assert_uint_eq(attributes.wakeup_events, 0);
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        attributes = attributes_for(&others[i], &needs);
        ck_assert(!attributes_allow_batching(&attributes));
    }
}

static bool leaves_out_daemon(const char *system, const char *name)
{
    const struct event_spec spec = {.tracepoint_system = (char *)system,
                                    .tracepoint_name = (char *)name};
    return attributes_is_fed_by_daemon(&spec);
}

UNIT_TEST(the_daemon_is_left_out_only_of_what_its_own_work_fires)
{
    ck_assert(leaves_out_daemon("raw_syscalls", "sys_enter"));
    ck_assert(leaves_out_daemon("syscalls", "sys_exit_write"));
    ck_assert(leaves_out_daemon("block", "block_bio_queue"));
    ck_assert(!leaves_out_daemon("sched", "sched_switch"));
}

UNIT_TEST(pairs_are_known_by_their_names)
{
    static const struct {
        const char *system, *one, *other;
        bool is_pair;
    } cases[] = {
        {"sched", "sched_switch", "sched_switch", true},
        {"sched", "sched_switch", "sched_wakeup_new", true},
        {"sched", "sched_switch", "sched_process_exit", false},
        {"raw_syscalls", "sys_enter", "sys_exit", true},
        {"syscalls", "sys_enter_read", "sys_exit_read", true},
        {"syscalls", "sys_enter_read", "sys_exit_readv", false},
        {"syscalls", "sys_enter_read", "sys_enter_read", false},
        {"irq", "softirq_entry", "softirq_exit", true},
        {"irq", "softirq_entry", "irq_handler_exit", false},
        {"lock", "contention_begin", "contention_end", true},
        {"scsi", "scsi_dispatch_cmd_start", "scsi_dispatch_cmd_done", true},
        {"block", "block_rq_issue", "block_rq_complete", true},
        {"jbd2", "jbd2_start_commit", "jbd2_end_commit", true},
        {"probe_libc", "read", "read__return", true},
        {"kmem", "kmalloc", "kfree", true},
        {"kmem", "kmalloc", "kmalloc", false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct event_spec one = {.tracepoint_system = (char *)cases[i].system,
                                       .tracepoint_name = (char *)cases[i].one};
        const struct event_spec other = {.tracepoint_system = (char *)cases[i].system,
                                         .tracepoint_name = (char *)cases[i].other};
        ck_assert_msg(events_are_paired(&one, &other) == cases[i].is_pair &&
                          events_are_paired(&other, &one) == cases[i].is_pair,
                      "%s and %s", cases[i].one, cases[i].other);
    }
}

UNIT_TEST(shedding_fits_the_ceiling_and_spares_what_it_can)
{
    for (int round = 0; round < 2000; round++) {
        struct shed_choice choices[6];
        const uint64_t ceiling = 1 + unit_random_below(1000000);
        uint64_t asked = 0;
        for (size_t i = 0; i < COUNT_OF(choices); i++) {
            const uint64_t hits = unit_random_below(UINT64_C(1) << unit_random_below(26));
            choices[i] = (struct shed_choice){hits, i == 0, unit_random_below(2), 0};
            asked += hits;
        }
        shedder_choose(choices, COUNT_OF(choices), ceiling);

        uint64_t kept = 0;
        for (const struct shed_choice *one = choices; one < choices + COUNT_OF(choices); one++) {
            kept += one->level == LEVEL_PAUSED ? 0 : one->hits / thinning_factor(one->level);
            UNIT_REQUIRE(one->level == 0 || (asked > ceiling && !one->is_exempt));
            UNIT_REQUIRE(one->can_be_thinned || one->level % LEVEL_PAUSED == 0);
            for (size_t i = 1; i < COUNT_OF(choices); i++)
                UNIT_REQUIRE(one->level == 0 || choices[i].level > 0 ||
                             choices[i].hits <= one->hits);
        }
        UNIT_REQUIRE(kept <= MAX(ceiling, choices[0].hits));
    }
}

UNIT_TEST(the_ledger_is_bounded_and_keeps_its_sums)
{
    struct ledger ledger = {0};
    struct batch batch = {0};
    uint64_t lost[4] = {0};
    for (uint64_t time = 0; time < 100000 * SECOND; time += SECOND) {
        const int32_t cpu = (int32_t)unit_random_below(4);
        const struct gap_note gap = {GAP_RING_FULL,         time,     time + 1, cpu, 0,
                                     unit_random_below(99), GAP_EXACT};
        lost[cpu] += gap.lost;
        ledger_add(&ledger, &gap);
    }
    ledger_move_to(&ledger, &batch);
    ck_assert_uint_le(batch.notes.notes.count, 1024);
    ARRAY_FOR_EACH(note, &batch.notes.notes)
        lost[note->gap.cpu] -= note->gap.lost;
    ck_assert_uint_eq(lost[0] | lost[1] | lost[2] | lost[3], 0);
    ARRAY_FREE(&batch.notes.notes);
    ledger_release(&ledger);
}

UNIT_TEST(group_counts_are_differences_for_each_thread)
{
    struct cpu_ring ring = {0};
    const struct producer leader = {.layout.member_words = 2, .counted = 1, .is_inherited = true};
    const struct {
        int32_t tid;
        uint64_t members[4];
        uint64_t expected;
    } samples[] = {
        {7, {100, 0, 40, 0}, 40},
        {8, {100, 0, 5, 0}, 5},
        {7, {200, 0, 47, 0}, 7},
        {7, {100, 0, 60, 0}, 60}, /* a new thread with the old one's id */
    };
    ck_assert(cpu_ring_add_producer(&ring, &leader));
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        const struct sample_extras extras = {.members = samples[i].members, .member_count = 2};
        uint64_t count;
        ck_assert(producer_take_counts(ring.producers.items, samples[i].tid, &extras, &count));
        ck_assert_uint_eq(count, samples[i].expected);
    }
    cpu_ring_release(&ring);
}

UNIT_TEST(hits_that_two_levels_see_are_weighed_once)
{
    for (int round = 0; round < 200; round++) {
        struct producer levels[THINNING_LEVELS];
        for (uint8_t level = 0; level < THINNING_LEVELS; level++)
            levels[level] = (struct producer){.level = level, .weight = thinning_factor(level)};
        const uint64_t old = unit_random_below(THINNING_LEVELS);
        const uint64_t new = (old + 1 + unit_random_below(THINNING_LEVELS - 1)) % THINNING_LEVELS;
        const uint64_t enabled = unit_random_below(20000);
        const uint64_t disabled = enabled + unit_random_below(50000);
        const uint64_t hits = disabled + 20000;

        uint64_t total = 0;
        for (uint64_t hit = 1; hit <= hits; hit++) {
            for (struct producer *producer = levels; producer < levels + THINNING_LEVELS;
                 producer++) {
                const bool fires = producer->level == old
                                       ? hit <= disabled && hit % producer->weight == 0
                                       : producer->level == new &&hit > enabled &&
                                             (hit - enabled) % producer->weight == 0;
                if (fires)
                    total += producer_weigh(producer);
            }
        }
        UNIT_REQUIRE(total <= hits &&
                     hits - total <= 2 * (levels[old].weight + levels[new].weight));
    }
}
