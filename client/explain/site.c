#include "client/explain/site.h"

#include <ctype.h>
#include <errno.h>

#include "client/read/names.h"

/* How far from the system call the frames of a lock or queue can be. */
#define MAX_WAITING_FRAMES 24

/* Beginnings of the kernel's function names, between bars. */
static const char *const kernel_functions[SITE_OTHER] = {
    [SITE_RECLAIM] = "|try_to_free_|do_try_to_free_|shrink_node|reclaim_throttle|reclaim_high"
                     "|mem_cgroup_handle_over_high|__mem_cgroup_handle_over_high"
                     "|try_to_compact_pages|throttle_direct_reclaim|mem_cgroup_oom",
    [SITE_MAJOR_FAULT] = "|filemap_fault|do_swap_page|shmem_swapin|swapin_readahead",
    [SITE_DISK] = "|io_schedule|balance_dirty_pages|jbd2_log_wait_commit|wait_transaction_locked"
                  "|submit_bio|blk_io_schedule|folio_wait_writeback|wait_on_page_writeback"
                  "|vfs_fsync|do_fsync|ext4_sync_file|xfs_file_fsync|btrfs_sync_file|xlog_wait"
                  "|wb_wait_for_completion|ksys_sync|sync_filesystem|iomap_dio_rw|__iomap_dio_rw"
                  "|blkcg_maybe_throttle",
    [SITE_KERNEL_LOCK] = "|rwsem_down_|__mutex_lock|percpu_rwsem_wait|rt_mutex_slowlock"
                         "|futex_lock_pi",
    [SITE_FILE_LOCK] = "|locks_lock_inode_wait|flock_lock_inode|posix_lock_inode|fcntl_setlk"
                       "|do_lock_file_wait|__do_sys_flock|__break_lease",
    [SITE_MINOR_FAULT] = "|handle_mm_fault|do_user_addr_fault|exc_page_fault|asm_exc_page_fault"
                         "|do_page_fault",
    [SITE_CHILD] = "|do_wait|kernel_wait|wait_for_vfork_done|kernel_clone",
    [SITE_LISTEN] = "|inet_csk_accept|unix_accept|do_accept|__sys_accept4|sigsuspend"
                    "|do_sigtimedwait|signalfd_read|__do_sys_pause|__x64_sys_pause|n_tty_read"
                    "|inotify_read|fifo_open|devkmsg_read|timerfd_read",
    [SITE_CONNECT] = "|inet_stream_connect|__inet_stream_connect",
    [SITE_FULL] = "|pipe_write|anon_pipe_write|fifo_pipe_write|sk_stream_wait_memory|tcp_sendmsg"
                  "|unix_stream_sendmsg|unix_dgram_sendmsg|udp_sendmsg|n_tty_write"
                  "|unix_stream_connect",
    [SITE_PIPE] = "|pipe_read|anon_pipe_read|fifo_pipe_read|eventfd_read|do_msgrcv"
                  "|do_mq_timedreceive",
    [SITE_SOCKET] = "|sock_recvmsg|sock_read_iter|tcp_recvmsg|unix_stream_read|udp_recvmsg"
                    "|unix_dgram_recvmsg|__sys_recv",
    [SITE_EVENTS] = "|ep_poll|do_epoll_|io_cqring_wait|read_events",
    [SITE_POLL] = "|do_sys_poll|do_select|core_sys_select",
    [SITE_FUTEX] = "|futex_wait|__futex_wait|do_futex|do_semtimedop|__do_semtimedop",
    [SITE_SLEEP] = "|do_nanosleep|hrtimer_nanosleep",
};

/* The kernel's ways to wait, which say nothing of what for. */
static const char kernel_waiting[] =
    "|schedule|__schedule|io_schedule|preempt_|rwsem_|down_|__down|mutex_|__mutex_"
    "|percpu_|__percpu_|rt_mutex|wait_for_c|__wait_|wait_woken|bit_wait|out_of_line_|mmap_read_|"
    "mmap_write_|get_mmap_lock|lock_mm_and";
static const char system_files[] = "|libc.so|libc-|libpthread|ld-linux|ld-musl|libstdc++|libgcc_s"
                                   "|libm.so|[vdso]";
static const char language_libraries[] = "|runtime.|runtime/|syscall.|internal/|java.|jdk.|sun."
                                         "|std::|core::|__gnu_cxx::";

/* Whole words of a function's name, in any case. */
static const char lock_words[] = "|lock|rdlock|wrlock|timedlock|flock|lockf|monitorenter|locking|";
static const char taking_words[] = "|wait|acquire|obtain|interruptibly|contended|slow|";
static const char holding_words[] = "|hold|holds|holder|holding|held|with|under|release|";
static const char idle_words[] = "|wait|timedwait|clockwait|await|cond|join|park|take|poll|select"
                                 "|barrier|futex|futexsleep|notesleep|notetsleep|";
static const char sleep_words[] = "|sleep|usleep|nanosleep|msleep|";

enum meaning {
    MEANS_NOTHING,
    MEANS_WAIT,
    MEANS_SLEEP,
    MEANS_ABOUT_LOCK, /* it may take a lock, hold one or only be named after one */
    MEANS_LOCK,
    MEANS_MUTEX,
};

static bool begins_with_any(const char *text, const char *prefixes)
{
    while (*prefixes == '|') {
        const size_t length = strcspn(++prefixes, "|");
        if (strncmp(text, prefixes, length) == 0)
            return true;
        prefixes += length;
    }
    return false;
}

/* Words end at what is not a letter, and before a capital that follows a small letter. */
static bool has_word(const char *text, const char *end, const char *words)
{
    while (text < end) {
        char word[24] = "|";
        size_t length = 1;
        for (; text < end && isalpha((unsigned char)*text); text++) {
            if (length > 1 && isupper((unsigned char)*text) &&
                (islower((unsigned char)text[-1]) || islower((unsigned char)text[1])))
                break;
            if (length < sizeof word - 2)
                word[length++] = (char)tolower((unsigned char)*text);
        }
        word[length] = '|';
        if (length == 1)
            text++;
        else if (strstr(words, word))
            return true;
    }
    return false;
}

/* As rb_mutex_synchronize and db_mutex_enter do. */
static bool ends_by_taking_mutex(const char *text, const char *end)
{
    const char *mutex = strcasestr(text, "mutex_");
    const char *verb = mutex ? mutex + strlen("mutex_") : end;
    return verb < end && !memchr(verb, '_', (size_t)(end - verb)) &&
           has_word(verb, end, "|lock|acquire|enter|synchronize|");
}

static enum meaning meaning_of(const char *name)
{
    const char *end = name + strcspn(name + (name[0] != '\0'), "(") + (name[0] != '\0');
    const char *last = end; /* the name without its class or package */
    while (last > name && !strchr(".:", last[-1]))
        last--;
    if (has_word(last, end, "|monitorenter|") ||
        (has_word(name, end, "|monitor|") && has_word(last, end, "|enter|locking|")))
        return MEANS_MUTEX;
    const bool takes_mutex = ends_by_taking_mutex(last, end);
    if (takes_mutex || has_word(last, end, lock_words)) {
        if (has_word(last, end, holding_words))
            return MEANS_NOTHING;
        /* As in pthread_mutex_lock and Mutex::lock, and not in test_mutex_lock_order. */
        if (has_word(name, last, "|mutex|rw|rwlock|") ||
            begins_with_any(name + strspn(name, "_"), "|pthread_|lll_|GI_"))
            return MEANS_MUTEX;
        return takes_mutex || has_word(last, end, taking_words) ||
                       (end - last == 4 && strncasecmp(last, "lock", 4) == 0)
                   ? MEANS_LOCK
                   : MEANS_ABOUT_LOCK;
    }
    if (has_word(last, end, sleep_words))
        return MEANS_SLEEP;
    return has_word(last, end, idle_words) || has_word(last, end, "|acquire|") ? MEANS_WAIT
                                                                               : MEANS_NOTHING;
}

static bool is_system_code(const struct function *function)
{
    return function->dso && begins_with_any(names_short_path(function->dso), system_files);
}

bool site_is_of_language(const struct function *function)
{
    return function->name && begins_with_any(function->name, language_libraries);
}

bool site_is_own_code(const struct function *function)
{
    if (!function->name || function->in_kernel || is_system_code(function) ||
        site_is_of_language(function))
        return false;
    return !function->runtime || !function->dso || !strstr(function->dso, "/lib/python") ||
           strstr(function->dso, "-packages/");
}

/* The frames through which a thread came to wait. */
struct waiting_frames {
    enum meaning meaning;             /* of the outermost of them that has one */
    const struct function *outermost; /* that one */
    const struct function *caller;    /* the program's own code above them; or NULL */
    bool is_mutex;
    bool says_sleep; /* by a library's frame */
    bool says_idle;  /* some frame waits for a condition, a queue or a thread */
};

/* A program may name its own functions anything, so their names count only in some places. */
static enum meaning meaning_above(const struct waiting_frames *frames,
                                  const struct function *function)
{
    const enum meaning meaning = meaning_of(function->name);
    const bool is_own = site_is_own_code(function);
    if (frames->says_sleep && is_own)
        return meaning == MEANS_SLEEP && !function->runtime ? meaning : MEANS_NOTHING;
    if (is_own && (function->runtime || (frames->is_mutex && meaning != MEANS_MUTEX)))
        return MEANS_NOTHING;
    if (meaning == MEANS_ABOUT_LOCK)
        return frames->meaning >= MEANS_LOCK ? MEANS_LOCK : MEANS_NOTHING;
    return meaning;
}

/* Looks only at a runtime's frames, or only at native ones. */
static struct waiting_frames read_frames(const struct call_tree *tree, uint32_t stack,
                                         bool of_runtime)
{
    struct waiting_frames frames = {0};
    for (unsigned depth = 0; stack != CALL_TREE_ROOT && !frames.caller;
         stack = tree->nodes.items[stack].caller) {
        const struct function *function = tree->nodes.items[stack].function;
        if (!function->name || (function->runtime != NULL) != of_runtime)
            continue;
        const enum meaning meaning =
            depth++ > MAX_WAITING_FRAMES ? MEANS_NOTHING : meaning_above(&frames, function);
        if (meaning == MEANS_NOTHING) {
            frames.caller = site_is_own_code(function) ? function : NULL;
            continue;
        }
        /* A condition variable takes its mutex again, but that is the library's affair. */
        frames.is_mutex = meaning == MEANS_MUTEX || (frames.is_mutex && !is_system_code(function));
        frames.says_idle |= meaning == MEANS_WAIT && !strstr(function->name, "futex_") &&
                            !strstr(function->name, "sem_");
        frames.says_sleep |= meaning == MEANS_SLEEP && !site_is_own_code(function);
        frames.meaning = meaning;
        frames.outermost = function;
    }
    return frames;
}

static enum lock_evidence judge_lock(enum site_kind kind, const struct waiting_frames *native,
                                     const struct waiting_frames *runtime)
{
    if (kind == SITE_FILE_LOCK || kind == SITE_KERNEL_LOCK)
        return LOCK_CERTAIN;
    if (kind < SITE_PIPE || kind == SITE_SLEEP)
        return LOCK_NONE;
    if (kind == SITE_FUTEX && native->is_mutex)
        return LOCK_CERTAIN;
    if (runtime->outermost)
        return runtime->meaning >= MEANS_LOCK ? LOCK_NAMED : LOCK_NONE;
    if (native->meaning >= MEANS_LOCK)
        return kind == SITE_FUTEX ? LOCK_POSSIBLE : LOCK_NAMED;
    return kind == SITE_FUTEX && !native->says_idle && native->meaning != MEANS_SLEEP
               ? LOCK_POSSIBLE
               : LOCK_NONE;
}

const struct site *site_of_wait(struct sites *sites, uint32_t stack)
{
    struct site *site = &sites->by_stack.items[stack];
    if (sites->has_words.items[stack])
        return site;
    const struct waiting_frames native = read_frames(sites->tree, site->user_stack, false);
    const struct waiting_frames runtime = read_frames(sites->tree, site->user_stack, true);
    site->lock = (uint8_t)judge_lock(site->kind, &native, &runtime);
    site->is_sleep = site->kind == SITE_SLEEP ||
                     (site->kind >= SITE_EVENTS && site->lock == LOCK_NONE &&
                      (native.meaning == MEANS_SLEEP || runtime.meaning == MEANS_SLEEP));
    sites->has_words.items[stack] = true;
    return site;
}

/* The innermost frame that has a name, for a stack with none of the program's own. */
static const struct function *any_named(const struct call_tree *tree, uint32_t stack)
{
    for (; stack != CALL_TREE_ROOT; stack = tree->nodes.items[stack].caller)
        if (tree->nodes.items[stack].function->name &&
            !(tree->nodes.items[stack].function->in_kernel &&
              begins_with_any(tree->nodes.items[stack].function->name, kernel_waiting)))
            return tree->nodes.items[stack].function;
    return NULL;
}

struct place site_place(const struct sites *sites, uint32_t stack)
{
    const uint32_t user_stack = sites->by_stack.items[stack].user_stack;
    for (int of_runtime = 1; of_runtime >= 0; of_runtime--) {
        const struct waiting_frames frames = read_frames(sites->tree, user_stack, of_runtime);
        /* XactLockTableWait says more than its caller, and WaitEventSetWait less. */
        if (frames.outermost && site_is_own_code(frames.outermost) &&
            (frames.meaning > MEANS_WAIT || !frames.caller))
            return (struct place){stack, frames.outermost};
        if (frames.caller || frames.outermost)
            return (struct place){stack, frames.caller ? frames.caller : frames.outermost};
    }
    return (struct place){stack, any_named(sites->tree, user_stack ? user_stack : stack)};
}

const struct function *site_monitor_taker(const struct sites *sites, uint32_t stack)
{
    const struct call_node *nodes = sites->tree->nodes.items;
    const struct function *taker = NULL;
    bool has_lent_it = false; /* as Object.wait does */
    for (; stack != CALL_TREE_ROOT; stack = nodes[stack].caller) {
        const struct function *function = nodes[stack].function;
        if (nodes[stack].holds_monitor && !has_lent_it && site_is_own_code(function))
            return function;
        taker = !taker && nodes[stack].holds_monitor && !has_lent_it ? function : taker;
        has_lent_it = (has_lent_it && !nodes[stack].holds_monitor) ||
                      (function->name && begins_with_any(function->name, "|java.lang.Object.wait"));
    }
    return taker;
}

static int kind_of_function(struct sites *sites, const struct function *function)
{
    while (sites->kind_by_function.count <= function->index)
        if (!ARRAY_PUSH(&sites->kind_by_function, 0))
            return -ENOMEM;
    uint8_t *known = &sites->kind_by_function.items[function->index];
    if (*known == 0) {
        uint8_t kind = 0;
        while (kind < SITE_OTHER &&
               !(function->name && begins_with_any(function->name, kernel_functions[kind])))
            kind++;
        *known = kind + 1;
    }
    return *known - 1;
}

bool sites_update(struct sites *sites)
{
    for (uint32_t stack = (uint32_t)sites->by_stack.count; stack < MAX(sites->tree->nodes.count, 1);
         stack++) {
        struct site site = {.user_stack = stack, .kind = SITE_OTHER};
        const struct call_node *node = stack ? &sites->tree->nodes.items[stack] : NULL;
        if (node && node->function->in_kernel) {
            const struct site *caller = &sites->by_stack.items[node->caller];
            const int kind = kind_of_function(sites, node->function);
            if (kind < 0)
                return false;
            site = (struct site){.user_stack = caller->user_stack,
                                 .kind = (uint8_t)MIN(kind, caller->kind)};
        }
        if (!ARRAY_RESERVE(&sites->has_words, 1) || !ARRAY_PUSH(&sites->by_stack, site))
            return false;
        sites->has_words.items[sites->has_words.count++] = false;
    }
    return true;
}

void sites_release(struct sites *sites)
{
    ARRAY_FREE(&sites->by_stack);
    ARRAY_FREE(&sites->kind_by_function);
    ARRAY_FREE(&sites->has_words);
}
