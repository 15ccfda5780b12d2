/*
 * The `waits` event. Each thread that is followed has a note of when it left its CPU and who woke
 * it. When it is switched in again, that wait is weighed. One that is kept is output a moment
 * later, from the thread itself, so that the kernel adds its stack as for any sample.
 *
 * A thread's note is made when it is forked or by a scan, and never in the scheduler's hooks:
 * allocating memory under the scheduler's locks can deadlock.
 */
#include "daemon/bpf/cgroup.bpf.h"
#include "daemon/bpf/pid_namespace.bpf.h"
#include "daemon/bpf/python_gil.bpf.h"
#include "daemon/bpf/waits_sampling.bpf.h"
#include "daemon/bpf/waits_wakers.bpf.h"

#define UNKNOWN_ID (-1)
#define EBUSY 16

#define SAMPLE_OVERHEAD 640 /* bytes of a usual record, beside its copy of the stack */

/* A scan notes waits this old. The last one of a segment notes younger ones too. */
#define OLD_WAIT (10 * SECOND)
#define OLD_WAIT_AT_CUT SECOND
/* A wait that goes on is confirmed by every scan until it is this old, and then only at cuts. */
#define SETTLED_WAIT (120 * SECOND)

const volatile __u32 pid_namespace;
const volatile __s32 scope_pid;       /* only this process, and what it starts; or 0 */
const volatile bool scope_is_command; /* which has yet to be executed */
const volatile bool scope_is_cgroup;
const volatile __u32 whole_copy_size; /* 0 if stacks are not copied */
const volatile bool wants_stacks;

__u64 scope_cgroup;
__u64 missed;     /* waits that were kept, and could not be output */
__u64 unfollowed; /* threads that there was no memory for */

struct thread_state {
    __u64 left;  /* 0 while it runs */
    __u64 woken; /* 0 until it is */
    __u8 state;
    __u8 woken_by;
    bool is_older;
    bool was_frozen;
    __u32 noted_in; /* the last segment whose scan gave the stacks of the wait `noted` */
    __u64 noted;
    struct task_ids waker;
    char waker_comm[WAIT_COMM_SIZE];
    struct thread_sampling sampling;
};

struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct thread_state);
} threads SEC(".maps");

/* WAIT_COPIES events for each CPU. */
struct {
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    __type(key, __u32);
    __type(value, __u32);
} outputs SEC(".maps");

static __always_inline struct thread_state *find_thread(struct task_struct *task)
{
    return bpf_task_storage_get(&threads, task, NULL, 0);
}

static __always_inline bool is_in_scope(const struct task_struct *task)
{
    return !scope_is_cgroup || task_is_in_cgroup(task, scope_cgroup);
}

static __always_inline void follow(struct task_struct *task, struct thread_state *first)
{
    if (pid_namespace && task_ids_in(task, pid_namespace).tid <= 0)
        return;
    sampling_start(&first->sampling, bpf_ktime_get_ns());
    if (!bpf_task_storage_get(&threads, task, first, BPF_LOCAL_STORAGE_GET_F_CREATE))
        unfollowed++;
}

SEC("tp_btf/task_newtask")
int BPF_PROG(on_new_task, struct task_struct *task)
{
    if (!scope_pid || find_thread(bpf_get_current_task_btf()))
        follow(task, &(struct thread_state){.left = bpf_ktime_get_ns(), .state = WAIT_RUNNABLE});
    return 0;
}

static __always_inline struct task_ids known_ids(const struct task_struct *task)
{
    const struct task_ids ids = task_ids_in(task, pid_namespace);
    return ids.tid > 0 ? ids : (struct task_ids){UNKNOWN_ID, UNKNOWN_ID};
}

/* It can come before the switch that takes the thread off its CPU, or with no switch at all. */
SEC("tp_btf/sched_waking")
int BPF_PROG(on_waking, struct task_struct *task)
{
    struct thread_state *thread = find_thread(task);
    const struct cpu_state *cpu = this_cpu();
    if (!thread || !cpu)
        return 0;
    const struct task_struct *current = bpf_get_current_task_btf();
    bool is_current;
    thread->woken = bpf_ktime_get_ns();
    thread->woken_by = (__u8)wakeup_cause(&cpu->activity, current, task, &is_current);
    /* The freezer of cgroup v1 changes a sleeping thread's state in place. */
    thread->was_frozen = task_fields(task)->__state & TASK_FROZEN;
    if (is_current) {
        thread->waker = known_ids(current);
        __builtin_memcpy(thread->waker_comm, current->comm, WAIT_COMM_SIZE);
    } else {
        thread->waker = (struct task_ids){UNKNOWN_ID, UNKNOWN_ID};
        thread->waker_comm[0] = '\0';
    }
    return 0;
}

/* 0 if it is asleep. */
static __always_inline __u64 time_woken(const struct thread_state *thread, __u64 left)
{
    const __u64 woken = thread->woken;
    return thread->state == WAIT_RUNNABLE || (woken && woken < left) ? left : woken;
}

static __always_inline void describe_wait(struct ended_wait *wait,
                                          const struct thread_state *thread,
                                          const struct task_struct *previous)
{
    const bool was_woken = thread->state != WAIT_RUNNABLE && thread->woken;
    wait->state = was_woken && thread->was_frozen ? WAIT_FROZEN : thread->state;
    wait->is_older = thread->is_older;
    wait->woken_by = was_woken ? thread->woken_by : WOKEN_BY_NOTHING;
    wait->waker_pid = wait->waker_tid = wait->previous_pid = wait->previous_tid = UNKNOWN_ID;
    wait->waker_comm[0] = '\0';
    wait->holder_tid = 0;
    if (was_woken) {
        wait->waker_pid = thread->waker.pid;
        wait->waker_tid = thread->waker.tid;
        __builtin_memcpy(wait->waker_comm, thread->waker_comm, WAIT_COMM_SIZE);
    }
    const struct task_ids ids = previous->pid ? known_ids(previous) : (struct task_ids){0, 0};
    wait->previous_pid = ids.pid;
    wait->previous_tid = ids.tid;
}

static __always_inline void end_wait(struct cpu_state *cpu, struct thread_state *thread,
                                     struct task_struct *task, const struct task_struct *previous,
                                     __u64 now)
{
    const __u64 left = thread->left;
    /* A reader that has seen a wait open must see its end. */
    const bool is_noted = thread->noted == left;
    if (left == 0 || now <= left || (!is_noted && !is_in_scope(task)))
        return;
    __u64 woken = time_woken(thread, left);
    if (woken == 0 || woken > now)
        woken = now;
    if (!is_noted && sampling_skips(&thread->sampling, woken - left, now - woken,
                                    thread->woken_by == WOKEN_BY_TIMER, now))
        return;
    const struct wait_lengths lengths = {
        woken - left,
        now - woken,
        thread->woken_by == WOKEN_BY_TIMER,
        is_noted,
        .is_uninterruptible = thread->state == WAIT_UNINTERRUPTIBLE,
        .is_at_futex = woken - left >= SHORTEST_TROUBLE && task_futex_call(task).address};
    const __u64 period = sampling_weigh(&thread->sampling, lengths, now);
    if (period == 0)
        return;
    cpu->pending.began = left;
    cpu->pending.woken = woken;
    cpu->pending.ran = now;
    cpu->pending.period = period;
    cpu->pending.is_rare =
        !is_noted && lengths.blocked >= min_wait &&
        !doublings_of(lengths.has_timed_out ? KIND_TIMED_OUT : KIND_WOKEN, lengths.blocked);
    describe_wait(&cpu->pending, thread, previous);
    cpu->pending_for = task->pid;
}

SEC("tp_btf/sched_switch")
int BPF_PROG(on_switch, bool is_preempted, struct task_struct *previous, struct task_struct *next,
             unsigned int state)
{
    struct cpu_state *cpu = this_cpu();
    if (!cpu)
        return 0;
    if (cpu->pending_for)
        missed++;
    cpu->pending_for = 0;
    cpu->activity = (struct cpu_activity){0};

    struct thread_state *leaving = previous->pid ? find_thread(previous) : NULL;
    struct thread_state *arriving = next->pid ? find_thread(next) : NULL;
    __u64 now = 0;
    if (leaving) {
        now = bpf_ktime_get_ns();
        /* A pending signal cancels a sleep, and `state` does not show that. */
        const bool can_run = is_preempted || task_fields(previous)->__state == 0;
        leaving->state = (__u8)task_wait_state(previous, can_run ? 0 : state);
        leaving->is_older = false;
        leaving->left = state & TASK_DEAD ? 0 : now;
    }
    if (arriving) {
        end_wait(cpu, arriving, next, previous, now ? now : bpf_ktime_get_ns());
        arriving->left = arriving->woken = 0;
    }
    return 0;
}

/* A record takes room in the ring for all that its event may copy, however little there is. */
static __always_inline enum wait_copy choose_copy(struct task_struct *task)
{
    const __u64 depth = whole_copy_size ? task_stack_depth(task) : 0;
    return depth <= WAIT_COPY_LEAST_SIZE    ? WAIT_COPY_LEAST
           : depth <= WAIT_COPY_SMALL_SIZE  ? WAIT_COPY_SMALL
           : depth <= WAIT_COPY_MEDIUM_SIZE ? WAIT_COPY_MEDIUM
                                            : WAIT_COPY_WHOLE;
}

static __always_inline __u32 size_of_copy(enum wait_copy copy)
{
    const __u32 size = copy == WAIT_COPY_LEAST    ? WAIT_COPY_LEAST_SIZE
                       : copy == WAIT_COPY_SMALL  ? WAIT_COPY_SMALL_SIZE
                       : copy == WAIT_COPY_MEDIUM ? WAIT_COPY_MEDIUM_SIZE
                                                  : whole_copy_size;
    return size < whole_copy_size ? size : whole_copy_size;
}

/* Runs in a task that has just been switched in. */
static __always_inline int output_wait(void *context)
{
    struct cpu_state *cpu = this_cpu();
    if (!cpu || !cpu->pending_for)
        return 0;
    struct task_struct *task = bpf_get_current_task_btf();
    if (task->pid != cpu->pending_for)
        return 0;
    cpu->pending_for = 0;
    if (cpu->pending.state == WAIT_SLEEPING)
        cpu->pending.holder_tid = python_gil_holder(pid_namespace);
    const bool has_room =
        !ring_is_fuller_than(cpu->pending.is_rare ? ROOM_FOR_RARE_STACKS : ROOM_FOR_STACKS);
    const enum wait_copy copy = has_room ? choose_copy(task) : WAIT_COPY_LEAST;
    struct wait_backlog *backlog = this_backlog();
    cpu->pending.written = backlog->written + SAMPLE_OVERHEAD + size_of_copy(copy) +
                           (has_room ? (__u32)python_output(context, true) : 0);
    const __u32 output = bpf_get_smp_processor_id() * WAIT_COPIES + copy;
    const long result =
        bpf_perf_event_output(context, &outputs, output, &cpu->pending, sizeof cpu->pending);
    /* The kernel counts what a full ring refuses. A CPU without events is not being recorded. */
    if (result == 0)
        backlog->written = cpu->pending.written;
    else if (result == -EBUSY)
        missed++;
    return 0;
}

/* The loader takes the first of these three that the kernel has. */
SEC("tp_btf/sched_exit_tp")
int on_sched_exit_tp(void *context)
{
    return output_wait(context);
}

SEC("fentry/__perf_event_task_sched_in")
int by_fentry(void *context)
{
    return output_wait(context);
}

SEC("kprobe/__perf_event_task_sched_in")
int by_kprobe(void *context)
{
    return output_wait(context);
}

/* Scans */

struct bpf_iter_meta {
    struct seq_file *seq;
} KERNEL_TYPE;

struct bpf_iter__task {
    struct bpf_iter_meta *meta;
    struct task_struct *task;
} KERNEL_TYPE;

/* Set by the daemon before each scan. Only one runs at a time. */
bool scan_only_follows;
bool scan_is_at_cut;
__u32 scan_segment;
__u32 scan_allowance; /* of young waits that are usual for their threads */

struct {
    struct open_wait wait;
    struct open_wait_stacks stacks;
    __u8 stack[OPEN_WAIT_MAX_STACK];
} scanned;
static struct python_scan scanned_python;

/* For a thread from before the daemon started, or one that there was no memory for. */
static __always_inline void follow_older(struct task_struct *task)
{
    if (scope_pid && task_ids_in(task, pid_namespace).pid != scope_pid)
        return;
    const __u32 state = task_fields(task)->__state;
    const bool is_waiting = !task_is_on_cpu(task) && !(state & TASK_DEAD) && !scope_is_command;
    /* On the stack, it would leave Python's walker too little of a program's 512 bytes. */
    static struct thread_state first;
    __builtin_memset(&first, 0, sizeof first);
    first.left = is_waiting ? bpf_ktime_get_ns() : 0;
    first.state = (__u8)task_wait_state(task, state);
    first.is_older = true;
    follow(task, &first);
}

static long find_stack_end(struct task_struct *task, const struct vm_area_struct___waits *area,
                           __u64 *end)
{
    /* Reading a file's pages could hang on a server that its owner controls. */
    *end = area->vm_file ? 0 : area->vm_end;
    return 0;
}

/* Returns the bytes of `scanned` that it has filled, which leave room for Python's frames. */
static __always_inline __u64 copy_stacks(struct task_struct *task, __u64 python_size)
{
    struct open_wait_stacks *stacks = &scanned.stacks;
    const long bytes =
        wants_stacks ? bpf_get_task_stack(task, stacks->frames, sizeof stacks->frames, 0) : 0;
    stacks->frame_count = bytes > 0 ? (__u32)bytes / sizeof(__u64) : 0;
    stacks->register_count = stacks->stack_size = 0;
    stacks->lock_owner = 0;
    stacks->python_size = (__u32)python_size;
    __u64 size = whole_copy_size ? task_stack_depth(task) : 0, end = 0;
    if (size == 0)
        return sizeof scanned.wait + sizeof *stacks;

    task_copy_registers(task, stacks);
    const __u64 pointer = task_registers(task)->sp;
    if (bpf_find_vma(task, pointer, find_stack_end, &end, 0) < 0 || end <= pointer)
        return sizeof scanned.wait + sizeof *stacks;
    if (size > end - pointer)
        size = end - pointer;
    if (size > whole_copy_size)
        size = whole_copy_size;
    if (size > OPEN_WAIT_MAX_STACK - python_size)
        size = OPEN_WAIT_MAX_STACK - python_size;
    barrier_var(size);
    if (size > OPEN_WAIT_MAX_STACK)
        size = OPEN_WAIT_MAX_STACK;
    if (bpf_copy_from_user_task(scanned.stack, (__u32)size, (const void *)pointer, task, 0) < 0)
        size = 0;
    stacks->stack_size = (__u32)size;
    stacks->lock_owner = task_lock_owner(task);
    return sizeof scanned.wait + sizeof *stacks + size;
}

static __always_inline bool is_worth_noting(const struct thread_state *thread, __u64 age, __u64 now)
{
    if (age >= OLD_WAIT)
        return true;
    if (!scan_is_at_cut || age < min_wait)
        return false;
    if (age >= OLD_WAIT_AT_CUT || !sampling_is_usual(&thread->sampling, age, now))
        return true;
    if (scan_allowance == 0)
        return false;
    scan_allowance--;
    return true;
}

/* If what it writes does not fit the kernel's buffer, it is run again for the same task. */
SEC("iter.s/task")
int scan(struct bpf_iter__task *context)
{
    struct task_struct *task = context->task;
    if (!task)
        return 0;
    struct thread_state *thread = find_thread(task);
    if (!thread)
        follow_older(task);
    if (!thread || scan_only_follows)
        return 0;

    const __u64 left = *(volatile __u64 *)&thread->left, now = bpf_ktime_get_ns();
    if (left == 0 || task_is_on_cpu(task) || !is_in_scope(task))
        return 0;
    const bool is_noted = thread->noted == left;
    const bool has_stacks = !is_noted || thread->noted_in != scan_segment;
    if (is_noted ? !has_stacks && !scan_is_at_cut && now - left > SETTLED_WAIT
                 : !is_worth_noting(thread, now - left, now))
        return 0;

    const struct task_ids ids = task_ids_in(task, pid_namespace);
    const __u64 woken = time_woken(thread, left);
    const bool is_frozen = task_fields(task)->__state & TASK_FROZEN;
    scanned.wait = (struct open_wait){.began = left,
                                      .woken = woken,
                                      .seen = now,
                                      .pid = ids.pid,
                                      .tid = ids.tid,
                                      .cpu = (__s32)task_fields(task)->thread_info.cpu,
                                      .state = is_frozen ? WAIT_FROZEN : thread->state,
                                      .is_older = thread->is_older,
                                      .has_stacks = has_stacks};
    if (!is_noted)
        thread->noted_in = 0;
    __sync_lock_test_and_set(&thread->noted, left);
    const __u64 python_size =
        has_stacks ? python_scan_thread(&scanned_python, task, OPEN_WAIT_MAX_STACK / 2) : 0;
    const __u64 size = has_stacks ? copy_stacks(task, python_size) : sizeof scanned.wait;
    if (*(volatile __u64 *)&thread->left == left && ids.tid > 0 &&
        bpf_seq_write(context->meta->seq, &scanned, (__u32)size) == 0 &&
        bpf_seq_write(context->meta->seq, scanned_python.scratch.bytes, (__u32)python_size) == 0)
        thread->noted_in = scan_segment;
    else
        python_scan_forget(&scanned_python);
    return 0;
}
