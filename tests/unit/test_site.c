#define UNIT_SUITE "site"
#include "tests/unit/unit.h"

#include "client/explain/site.h"
#include "lib/base/cleanup.h"

#define MAX_FRAMES 16

/* Frames are leaf first. k: is the kernel, c: the C library, and p: and j: are runtimes. */
static struct function function_of(char *word, uint32_t index)
{
    const char mark = word[1] == ':' ? word[0] : ' ';
    const bool is_library = mark == 'p' && strchr(word, '.');
    return (struct function){.index = index,
                             .name = mark == ' ' ? word : word + 2,
                             .dso = mark == 'c'  ? "/lib/libc.so.6"
                                    : is_library ? "/usr/lib/python3.11/threading.py"
                                                 : "/srv/program",
                             .in_kernel = mark == 'k',
                             .runtime = mark == 'p'   ? "python"
                                        : mark == 'j' ? "java"
                                                      : NULL};
}

UNIT_TEST(stacks_tell_locks_from_sleeps_and_idleness)
{
    static const struct {
        const char *stack;
        enum lock_evidence lock;
        bool is_sleep;
        const char *place;
    } cases[] = {
        {"k:futex_wait c:__lll_lock_wait c:pthread_mutex_lock wait_for_turn main", LOCK_CERTAIN,
         false, "wait_for_turn"},
        {"k:futex_wait c:pthread_mutex_lock c:pthread_cond_wait next_job main", LOCK_NONE, false,
         "next_job"},
        {"k:futex_wait c:pthread_cond_wait run_mutex_lock_test main", LOCK_NONE, false,
         "run_mutex_lock_test"},
        {"k:do_sys_poll c:ppoll rb_mutex_synchronize rb_vm_exec", LOCK_NAMED, false,
         "rb_mutex_synchronize"},
        {"k:do_sys_poll c:ppoll rb_vm_exec rb_mutex_synchronize", LOCK_NONE, false, "rb_vm_exec"},
        {"k:futex_wait c:sem_wait next_job main", LOCK_POSSIBLE, false, "next_job"},
        {"k:flock_lock_inode c:flock main", LOCK_CERTAIN, false, "main"},
        {"k:do_nanosleep c:nanosleep c:usleep hold_lock main", LOCK_NONE, true, "hold_lock"},
        {"k:do_nanosleep c:nanosleep wait_for_lock main", LOCK_NONE, true, "wait_for_lock"},
        {"k:pipe_read c:read lock_service main", LOCK_NONE, false, "lock_service"},
        {"k:ep_poll c:epoll_wait WaitLatch ProcSleep LockAcquire LockTuple heap_update", LOCK_NAMED,
         false, "LockTuple"},
        {"k:ep_poll c:epoll_wait WaitEventSetWait secure_read", LOCK_NONE, false, "secure_read"},
        {"k:ep_poll c:epoll_wait WaitLatch pg_sleep ExecResult", LOCK_NONE, true, "pg_sleep"},
        {"k:ep_poll c:epoll_wait ReadBlock unlock_clock", LOCK_NONE, false, "ReadBlock"},
        {"k:futex_wait c:sem_wait PyThread_acquire_lock_timed eval p:take_turn", LOCK_POSSIBLE,
         false, "take_turn"},
        {"k:futex_wait c:sem_wait PyThread_acquire_lock_timed eval p:Thread._wait_for_tstate_lock "
         "p:Thread.join p:run",
         LOCK_NONE, false, "run"},
        {"k:do_nanosleep c:clock_nanosleep eval p:acquire_lock", LOCK_NONE, true, "acquire_lock"},
        {"k:futex_wait c:pthread_cond_wait PlatformEvent::park ObjectMonitor::enter j:Cache.get",
         LOCK_CERTAIN, false, "Cache.get"},
        {"k:futex_wait c:pthread_cond_wait Unsafe_Park j:java.util.LockSupport.park "
         "j:java.util.ReentrantLock.lock j:Cache.take",
         LOCK_NAMED, false, "Cache.take"},
        {"k:futex_wait c:pthread_cond_wait Unsafe_Park j:java.util.LockSupport.park "
         "j:java.util.Queue.take j:Pool.lockStep",
         LOCK_NONE, false, "Pool.lockStep"},
        {"k:futex_wait c:pthread_cond_timedwait JVM_Sleep j:java.lang.Thread.sleep j:Job.holdLock",
         LOCK_NONE, true, "Job.holdLock"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        CLEANUP(free_pointer) char *text = strdup(cases[i].stack);
        struct function functions[MAX_FRAMES];
        uint32_t depth = 0;
        for (char *rest = text, *word; (word = strsep(&rest, " ")); depth++)
            functions[depth] = function_of(word, depth);
        CLEANUP(call_tree_release) struct call_tree tree = {0};
        ck_assert(ARRAY_PUSH(&tree.nodes, (struct call_node){0}));
        for (uint32_t node = 0; node < depth; node++)
            ck_assert(
                ARRAY_PUSH(&tree.nodes, (struct call_node){.function = &functions[depth - 1 - node],
                                                           .caller = node}));

        CLEANUP(sites_release) struct sites sites = {.tree = &tree};
        ck_assert(sites_update(&sites));
        const struct site *site = site_of_wait(&sites, depth);
        const char *place = site_place(&sites, depth).function->name;
        ck_assert_msg(site->lock == cases[i].lock && site->is_sleep == cases[i].is_sleep &&
                          strcmp(place, cases[i].place) == 0,
                      "%s: lock %d, sleep %d, in %s", cases[i].stack, site->lock, site->is_sleep,
                      place);
    }
}
