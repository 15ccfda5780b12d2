/*
 * Reports OOM kills, the signals that kill, stop or continue a process, and execs. The kernel's own
 * tracepoints do not say what a signal did, whose limit ran out, or which script began.
 */
#include "daemon/bpf/cgroup.bpf.h"
#include "daemon/bpf/pid_namespace.bpf.h"
#include "daemon/bpf/process_hit.h"

#define SECOND 1000000000ULL

/* The same on x86-64 and arm64. */
enum {
    SIGKILL = 9,
    SIGCHLD = 17,
    SIGCONT = 18,
    SIGSTOP = 19,
    SIGTTOU = 22,
    SIGURG = 23,
    SIGWINCH = 28,
    SIGNAL_COUNT = 64,
};

/* From the kernel's signal.h and its tracepoint. */
enum {
    SIGNAL_GROUP_EXIT = 0x04,
    SIGNAL_CLD_MASK = 0x30, /* it was stopped, and its parent has yet to hear that it goes on */
    SEND_SIG_PRIV = 1,      /* in place of a siginfo; 0 there is a process's own doing */
    TRACE_SIGNAL_DELIVERED = 0,
    TRACE_SIGNAL_LOSE_INFO = 4,
};

#define MAX_ANCESTORS 32
#define NEAR_LIMIT_SHARE                                                                           \
    8 /* a cgroup is at its limit with less than one part in this many free                        \
       */

/* Each signal has a ceiling of its own, so that broken pipes cannot hide a crash. */
enum {
    CEILING_OOM_KILL = SIGNAL_COUNT,
    CEILING_EXEC,
    CEILING_COUNT,
};

#define OOM_KILLS_A_SECOND 100
#define SIGNALS_A_SECOND 20
#define EXECS_A_SECOND 100
#define BURST_SECONDS 20 /* so many seconds' worth may come at once */

enum memcg_memory_event {
    MEMCG_OOM
};

typedef struct {
    long counter;
} KERNEL_TYPE atomic_long_t;

struct page_counter {
    atomic_long_t usage;
    unsigned long max;
} KERNEL_TYPE;

struct mem_cgroup {
    struct page_counter memory;
    struct page_counter memsw; /* on cgroup v2, that of swap alone */
    atomic_long_t memory_events_local[1];
} KERNEL_TYPE;

struct kernel_siginfo {
    int si_code;
} KERNEL_TYPE;

struct sigaction {
    void *sa_handler;
} KERNEL_TYPE;

struct k_sigaction {
    struct sigaction sa;
} KERNEL_TYPE;

struct sighand_struct {
    struct k_sigaction action[1];
} KERNEL_TYPE;

struct mm_struct {
    unsigned long arg_start;
    unsigned long arg_end;
} KERNEL_TYPE;

struct linux_binprm {
    const char *filename;
    const char *interp;
} KERNEL_TYPE;

/* The loader sets these. */
const volatile __u32 pid_namespace;
const volatile __s32 scope_pid;
const volatile bool has_cgroup_scope;
__u64 scope_cgroup;

struct shed_hits shed[HIT_KINDS];
__u64 allowed_at[CEILING_COUNT]; /* when each ceiling would have earned all that it has let by */

struct {
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    __uint(key_size, sizeof(__u32)); /* the CPU times HIT_KINDS, plus the kind */
    __uint(value_size, sizeof(__u32));
} outputs SEC(".maps");

/* A program can interrupt another, so each builds its hit in a place of its own. */
enum place {
    PLACE_OOM_KILL,
    PLACE_SENDING,
    PLACE_DELIVERY,
    PLACE_EXEC,
    PLACE_MOVE,
    PLACE_COUNT,
};

struct workspace {
    __u64 victim; /* of the OOM kill that may follow: its address, and its id */
    __s32 victim_tid;
    struct process_hit hit;
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, PLACE_COUNT);
    __type(key, __u32);
    __type(value, struct workspace);
} workspaces SEC(".maps");

struct sender {
    struct task_ids ids;
    __u32 flags;
};

/* Of signals that will kill only when they are delivered. The key is the process and the signal. */
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 4096);
    __type(key, __u64);
    __type(value, struct sender);
} senders SEC(".maps");

struct oom_count {
    __u64 count;
    __u64 rose_at;
};

/* How often each cgroup's limit had run out, when a kill last came by it. */
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 4096);
    __type(key, __u64);
    __type(value, struct oom_count);
} oom_counts SEC(".maps");

static __always_inline bool is_in_scope(const struct task_struct *task)
{
    if (has_cgroup_scope)
        return task_is_in_cgroup(task, scope_cgroup);
    for (int i = 0; scope_pid && i < MAX_ANCESTORS; i++, task = BPF_CORE_READ(task, real_parent))
        if (BPF_CORE_READ(task, tgid) == scope_pid)
            return true;
    return !scope_pid;
}

/* CPUs may race here, which lets a few more through. */
static __always_inline bool is_under_ceiling(enum hit_kind kind, __u32 ceiling, __u64 rate)
{
    const __u64 now = bpf_ktime_get_ns();
    if (ceiling < CEILING_COUNT && allowed_at[ceiling] < now + BURST_SECONDS * SECOND) {
        allowed_at[ceiling] =
            (allowed_at[ceiling] > now ? allowed_at[ceiling] : now) + SECOND / rate;
        return true;
    }
    if (shed[kind].first == 0)
        shed[kind].first = now;
    shed[kind].last = now;
    __sync_fetch_and_add(&shed[kind].count, 1);
    return false;
}

static __always_inline struct workspace *begin_hit(__u32 place, const struct task_struct *task)
{
    struct workspace *space = bpf_map_lookup_elem(&workspaces, &place);
    if (!space)
        return NULL;
    __builtin_memset(space, 0, offsetof(struct workspace, hit.text));
    const struct task_ids ids = task_ids_in(task, pid_namespace);
    space->hit.pid = ids.pid;
    space->hit.tid = ids.tid;
    BPF_CORE_READ_STR_INTO(&space->hit.comm, task, comm);
    return space;
}

/* It is read from memory each time, so that the verifier need not follow each possible size. */
static __always_inline __u64 text_size(const struct process_hit *hit)
{
    return *(const volatile __u32 *)&hit->text_size;
}

static __always_inline void send(void *context, struct process_hit *hit, enum hit_kind kind)
{
    const __u64 size = text_size(hit);
    if (size <= HIT_TEXT_SIZE)
        bpf_perf_event_output(context, &outputs, bpf_get_smp_processor_id() * HIT_KINDS + kind, hit,
                              offsetof(struct process_hit, text) + size);
}

/* A text that cannot be read becomes "". */
static __always_inline bool append_text(struct process_hit *hit, const char *text)
{
    const __u64 at = text_size(hit);
    if (at > HIT_TEXT_SIZE - HIT_PART_SIZE)
        return false;
    const long size = bpf_probe_read_kernel_str(hit->text + at, HIT_PART_SIZE, text);
    hit->text_size = (__u32)(at + (size > 0 ? (__u64)size : 1));
    return true;
}

static __always_inline void put_text(struct process_hit *hit, enum hit_text which, const char *text)
{
    hit->starts[which] = hit->text_size;
    append_text(hit, text);
    hit->ends[which] = hit->text_size;
}

static __always_inline void put_cgroup(struct process_hit *hit, enum hit_text which,
                                       const struct cgroup_subsys_state *state)
{
    hit->starts[which] = hit->text_size;
    for (int depth = 0; state && depth <= HIT_CGROUP_DEPTH; depth++) {
        const struct cgroup_subsys_state *parent = BPF_CORE_READ(state, parent);
        if (!append_text(hit, parent ? BPF_CORE_READ(state, cgroup, kn, name) : NULL))
            break;
        state = parent;
    }
    hit->ends[which] = hit->text_size;
}

static __always_inline const struct cgroup_subsys_state *task_state(const struct task_struct *task,
                                                                    __u64 controller)
{
    const char *set = (const char *)BPF_CORE_READ(task, cgroups);
    const struct cgroup_subsys_state *state = NULL;
    bpf_probe_read_kernel(&state, sizeof(void *),
                          set + bpf_core_field_offset(struct css_set, subsys) +
                              controller * sizeof(void *));
    return state;
}

#define STATE_OF(task, controller)                                                                 \
    (bpf_core_enum_value_exists(enum cgroup_subsys_id, controller)                                 \
         ? task_state(task, bpf_core_enum_value(enum cgroup_subsys_id, controller))                \
         : NULL)

static __always_inline bool is_of_v1(const struct cgroup_subsys_state *state)
{
    return BPF_CORE_READ(state, cgroup, root, hierarchy_id) != 0;
}

/* Samples give only the unified hierarchy's cgroup. */
static __always_inline void put_old_cgroups(struct process_hit *hit, const struct task_struct *task)
{
    const struct cgroup_subsys_state *cpu = STATE_OF(task, cpu_cgrp_id);
    const struct cgroup_subsys_state *memory = STATE_OF(task, memory_cgrp_id);
    if (is_of_v1(cpu))
        put_cgroup(hit, HIT_CPU_CGROUP, cpu);
    if (is_of_v1(memory))
        put_cgroup(hit, HIT_MEMORY_CGROUP, memory);
}

/* One shortage can kill several processes. */
static __always_inline bool has_run_out(const struct cgroup_subsys_state *state)
{
    const char *events =
        (const char *)state + bpf_core_field_offset(struct mem_cgroup, memory_events_local);
    struct oom_count now = {0, bpf_ktime_get_ns()};
    bpf_probe_read_kernel(&now.count, sizeof now.count,
                          events + sizeof now.count *
                                       bpf_core_enum_value(enum memcg_memory_event, MEMCG_OOM));
    if (now.count == 0)
        return false;
    const __u64 id = BPF_CORE_READ(state, cgroup, kn, id);
    const struct oom_count *known = bpf_map_lookup_elem(&oom_counts, &id);
    if (known && known->count == now.count)
        return now.rose_at - known->rose_at < SECOND;
    bpf_map_update_elem(&oom_counts, &id, &now, BPF_ANY);
    return true;
}

/* The limit in pages, or 0 if there is room under it. */
static __always_inline __u64 reached_limit(const struct page_counter *counter)
{
    const __u64 most = BPF_CORE_READ(counter, max);
    return (__u64)BPF_CORE_READ(counter, usage.counter) >= most - most / NEAR_LIMIT_SHARE ? most
                                                                                          : 0;
}

/*
 * The kernel counts a shortage in the cgroup whose limit it is, and then kills a process at or
 * below that. So the limit is that of the nearest cgroup that has a new shortage and is still full.
 * If none has a new shortage, it is the host's.
 */
static __always_inline void put_limit(struct process_hit *hit,
                                      const struct cgroup_subsys_state *state)
{
    hit->flags = HIT_LIMIT_OF_HOST;
    for (int depth = 0; state && depth < CGROUP_MAX_DEPTH; depth++) {
        const struct mem_cgroup *cgroup = (const void *)state;
        if (has_run_out(state)) {
            hit->flags = 0;
            hit->limit = reached_limit(&cgroup->memory);
            if (!hit->limit && is_of_v1(state))
                hit->limit = reached_limit(&cgroup->memsw);
            if (hit->limit) {
                hit->flags = HIT_LIMIT_OF_CGROUP;
                break;
            }
        }
        state = BPF_CORE_READ(state, parent);
    }
    if (hit->flags == HIT_LIMIT_OF_CGROUP)
        put_cgroup(hit, HIT_LIMIT_CGROUP, state);
}

/*
 * The OOM killer sends its SIGKILL and then marks its victim, without leaving the CPU. It also
 * marks tasks that were dying anyway, and older kernels name the victim only by its id.
 */
SEC("tp_btf/signal_generate")
int BPF_PROG(before_oom_kill, int signal, struct kernel_siginfo *info, struct task_struct *task)
{
    if (signal != SIGKILL || (__u64)info != SEND_SIG_PRIV ||
        !(is_in_scope(task) || is_in_scope(bpf_get_current_task_btf())))
        return 0;
    struct workspace *space = begin_hit(PLACE_OOM_KILL, task);
    if (!space)
        return 0;
    space->victim = (__u64)task;
    space->victim_tid = task->pid;
    put_cgroup(&space->hit, HIT_MEMORY_CGROUP, STATE_OF(task, memory_cgrp_id));
    return 0;
}

SEC("raw_tp/mark_victim")
int on_oom_kill(struct bpf_raw_tracepoint_args *context)
{
    const __u32 place = PLACE_OOM_KILL;
    struct workspace *space = bpf_map_lookup_elem(&workspaces, &place);
    const __u64 marked = context->args[0];
    if (!space || !space->victim || (marked != space->victim && marked != (__u64)space->victim_tid))
        return 0;
    const struct task_struct *victim = (const void *)space->victim;
    space->victim = 0;
    if (bpf_core_enum_value_exists(enum cgroup_subsys_id, memory_cgrp_id))
        put_limit(&space->hit, STATE_OF(victim, memory_cgrp_id));
    else
        space->hit.flags = HIT_LIMIT_OF_HOST;
    if (is_under_ceiling(HIT_OOM_KILL, CEILING_OOM_KILL, OOM_KILLS_A_SECOND))
        send(context, &space->hit, HIT_OOM_KILL);
    return 0;
}

static __always_inline bool stops_by_default(int signal)
{
    return signal >= SIGSTOP && signal <= SIGTTOU;
}

static __always_inline bool kills_by_default(int signal)
{
    return signal > 0 && signal <= SIGNAL_COUNT && signal != SIGCHLD && signal != SIGCONT &&
           signal != SIGURG && signal != SIGWINCH && !stops_by_default(signal);
}

static __always_inline bool has_handler(const struct task_struct *task, int signal)
{
    const char *actions = (const char *)BPF_CORE_READ(task, sighand) +
                          bpf_core_field_offset(struct sighand_struct, action);
    const struct k_sigaction *action =
        (const void *)(actions + (__u64)(signal - 1) * bpf_core_type_size(struct k_sigaction));
    return BPF_CORE_READ(action, sa.sa_handler) != NULL;
}

static __always_inline __u64 sender_key(const struct task_struct *victim, int signal)
{
    return (__u64)victim->tgid << 32 | (__u32)signal;
}

static __always_inline void send_signal(void *context, __u32 place,
                                        const struct task_struct *victim, int signal,
                                        const struct sender *sender)
{
    if (!is_under_ceiling(HIT_SIGNAL, (__u32)(signal - 1) % SIGNAL_COUNT, SIGNALS_A_SECOND))
        return;
    struct workspace *space = begin_hit(place, victim);
    if (!space)
        return;
    space->hit.signal = (__u32)signal;
    space->hit.flags = sender->flags;
    space->hit.other_pid = sender->ids.pid;
    space->hit.other_tid = sender->ids.tid;
    send(context, &space->hit, HIT_SIGNAL);
}

/* The kernel has already acted on SIGCONT, and on a signal that kills without a core dump. */
SEC("tp_btf/signal_generate")
int BPF_PROG(on_signal_sent, int signal, struct kernel_siginfo *info, struct task_struct *task,
             int group, int result)
{
    const bool is_queued = result == TRACE_SIGNAL_DELIVERED || result == TRACE_SIGNAL_LOSE_INFO;
    const unsigned flags = task->signal->flags;
    if (signal == SIGCONT ? !(flags & SIGNAL_CLD_MASK)
                          : !is_queued || !(kills_by_default(signal) || stops_by_default(signal)) ||
                                has_handler(task, signal))
        return 0;
    const struct task_struct *current = bpf_get_current_task_btf();
    if (!is_in_scope(task) && !is_in_scope(current))
        return 0;
    const bool is_by_kernel = (__u64)info == SEND_SIG_PRIV || BPF_CORE_READ(info, si_code) > 0;
    struct sender sender = {task_ids_in(current, pid_namespace),
                            is_by_kernel ? HIT_BY_KERNEL : HIT_BY_PROCESS};
    const bool has_killed = flags & SIGNAL_GROUP_EXIT && task->signal->group_exit_code == signal;
    if (has_killed || signal == SIGCONT || signal == SIGSTOP) {
        sender.flags |= signal == SIGCONT ? HIT_CONTINUES : signal == SIGSTOP ? HIT_STOPS : 0;
        send_signal(ctx, PLACE_SENDING, task, signal, &sender);
    } else {
        const __u64 key = sender_key(task, signal);
        bpf_map_update_elem(&senders, &key, &sender, BPF_ANY);
    }
    return 0;
}

/*
 * Any other signal may yet be blocked, or taken by sigwait. SIGKILL is also how a process that
 * exits ends its other threads.
 */
SEC("tp_btf/signal_deliver")
int BPF_PROG(on_signal_delivered, int signal, struct kernel_siginfo *info,
             struct k_sigaction *action)
{
    if (signal == SIGKILL || signal == SIGSTOP || BPF_CORE_READ(action, sa.sa_handler) ||
        !(kills_by_default(signal) || stops_by_default(signal)))
        return 0;
    const struct task_struct *victim = bpf_get_current_task_btf();
    const __u64 key = sender_key(victim, signal);
    const struct sender *known = bpf_map_lookup_elem(&senders, &key);
    struct sender sender = {0};
    if (known)
        sender = *known;
    else if (!is_in_scope(victim))
        return 0;
    bpf_map_delete_elem(&senders, &key);
    sender.flags |= stops_by_default(signal) ? HIT_STOPS : 0;
    send_signal(ctx, PLACE_DELIVERY, victim, signal, &sender);
    return 0;
}

static __always_inline void put_arguments(struct process_hit *hit, const struct task_struct *task)
{
    const __u64 at = text_size(hit), start = BPF_CORE_READ(task, mm, arg_start);
    __u64 size = BPF_CORE_READ(task, mm, arg_end) - start;
    if (size > HIT_ARGUMENTS_SIZE)
        size = HIT_ARGUMENTS_SIZE;
    if (at > HIT_TEXT_SIZE - HIT_ARGUMENTS_SIZE ||
        bpf_probe_read_user(hit->text + at, (__u32)size, (const void *)start) < 0)
        return;
    hit->starts[HIT_ARGUMENTS] = (__u32)at;
    hit->ends[HIT_ARGUMENTS] = hit->text_size = (__u32)(at + size);
}

SEC("tp_btf/sched_process_exec")
int BPF_PROG(on_exec, struct task_struct *task, int old_pid, struct linux_binprm *program)
{
    struct workspace *space = is_in_scope(task) ? begin_hit(PLACE_EXEC, task) : NULL;
    if (!space)
        return 0;
    struct process_hit *hit = &space->hit;
    hit->flags = is_under_ceiling(HIT_EXEC, CEILING_EXEC, EXECS_A_SECOND) ? 0 : HIT_IS_SHED;
    hit->other_pid = task_ids_in(task->real_parent, pid_namespace).pid;
    put_text(hit, HIT_FILENAME, BPF_CORE_READ(program, filename));
    put_text(hit, HIT_INTERPRETER, BPF_CORE_READ(program, interp));
    put_arguments(hit, task);
    put_old_cgroups(hit, task);
    send(ctx, hit, HIT_EXEC);
    return 0;
}

/* A process may enter the scope later, so all are reported. */
SEC("tp_btf/cgroup_attach_task")
int BPF_PROG(on_move, struct cgroup *cgroup, const char *path, struct task_struct *task)
{
    if (task->pid != task->tgid || BPF_CORE_READ(cgroup, root, hierarchy_id) == 0)
        return 0;
    struct workspace *space = begin_hit(PLACE_MOVE, task);
    if (!space)
        return 0;
    put_old_cgroups(&space->hit, task);
    send(ctx, &space->hit, HIT_MOVE);
    return 0;
}
