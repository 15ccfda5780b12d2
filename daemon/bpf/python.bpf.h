/*
 * Walks the Python frames of a thread. They are on the heap, so a copy of the stack lacks
 * them, and by the time that the daemon looks they have changed. The names are copied too, each
 * time, since code can be freed and its address used again at any moment. Line tables are larger,
 * so a CPU sends each once in a few seconds. Nothing is decoded here: lib/runtime/python.c does
 * that in the sandbox.
 *
 * All that is read belongs to the process, and may be anything. Only objects that a code object
 * points to, and that have the right type, are copied out.
 *
 * A program that includes this calls python_output just before its sample is written. Its loader
 * calls python_walker_share (python.h).
 */
#pragma once

#include "daemon/bpf/pid_namespace.bpf.h"
#include "lib/runtime/python_record.h"

#define PYTHON_RECORD_SIZE 29696 /* a CPU's value in a map has less than 32 KiB */
#define PYTHON_SENT_SLOTS 2048   /* a power of two, as the next */
#define PYTHON_HINT_SLOTS 4096
#define PYTHON_RESEND_BITS 32 /* a table is sent again after 2^N nanoseconds */
#define PYTHON_MAX_THREADS 2048
#define PYTHON_NEWEST_THREADS 16
#define PYTHON_SEARCH_EVERY 1000000000ULL
#define PYTHON_MAX_PTHREAD_SIZE 4096
#define PYTHON_PAGE_SIZE 4096 /* the smallest: if one byte of it can be read, all can */
#define PYTHON_BLOCK_SIZE 96
#define PYTHON_WINDOW_SIZE 1024
#define PYTHON_OWNED_BY_THREAD 0
#define PYTHON_OWNED_BY_C 3 /* from this owner up, a frame only marks a call of the evaluator */

/* Where the last thread's state was found. It is only a hint, and is checked before it is used. */
struct python_hint {
    __u64 thread;
    __u64 searched_at;
    __u32 tid;
};

/* The beginnings of CPython's structures, as far as they are the same in every version. */
struct python_thread_links {
    __u64 previous;
    __u64 next;
    __u64 interpreter;
};

struct python_object_head {
    __u64 references;
    __u64 type;
    __u64 length;
    __u64 hash; /* of a string */
    __u32 state;
};

/* As much as is copied without a call: a short string, or the head of a frame. */
struct python_block {
    __u64 words[PYTHON_BLOCK_SIZE / 8];
};

#define PYTHON_TEXT_WIDTH(state) ((state) >> 2 & 7)
#define PYTHON_TEXT_IS_COMPACT 0x20
#define PYTHON_TEXT_IS_ASCII 0x40
#define PYTHON_BYTES_DATA 32
#define PYTHON_TYPE_NAME 24

/* All that changes during a walk is here and not on the stack, which keeps verifying it quick. */
struct python_scratch {
    __u64 thread_pointer;
    __u64 interpreter;
    __u64 thread;
    __u64 found; /* a state of this thread */
    __u64 frame;
    __u64 cframe;
    __u64 outer_cframe;
    __u64 outer_frame;
    __u64 last_code;
    __u64 last_file;
    __u64 name_hash;
    __u64 family;
    __u64 epoch;
    __u64 failures; /* to write a record, whose tables then count as not sent */
    __u64 size;
    __u64 room; /* for the record; tables get half of it */
    bool trusts_sent;
    bool file_is_lasting;
    __u64 object[32];
    __u64 text[(48 + PYTHON_BLOCK_SIZE) / 8];
    __u64 window_start; /* the frames that were read together */
    __u64 window_end;
    __u64 window[(PYTHON_WINDOW_SIZE + PYTHON_BLOCK_SIZE) / 8];
    union {
        struct python_record record;
        __u8 bytes[PYTHON_RECORD_SIZE];
    };
};

struct python_sent {
    __u64 keys[PYTHON_SENT_SLOTS];
};

struct python_walk {
    const struct python_interpreter *python;
    struct python_scratch *scratch;
    struct python_sent *sent;
    struct task_struct *other; /* the thread, unless it is the current one */
};

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, PYTHON_MAX_FAMILIES);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, struct python_family);
    __type(value, struct python_interpreter);
} python_families SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    __type(key, __u32);
    __type(value, __u32);
} python_outputs SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct python_scratch);
} python_scratch SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct python_sent);
} python_sent SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, PYTHON_HINT_SLOTS);
    __type(key, __u32);
    __type(value, struct python_hint);
} python_hints SEC(".maps");

/* Unless the loader sets it, the kernel drops the walker from the program. */
const volatile bool python_is_on;

/* libbpf ignores what follows three underscores, so these stay apart from the includer's types. */
struct mm_struct___python {
    unsigned long start_code;
    unsigned long end_code;
    unsigned long start_stack;
} KERNEL_TYPE;

struct list_head___python {
    struct list_head___python *next;
} KERNEL_TYPE;

struct signal_struct___python {
    struct list_head___python thread_head;
} KERNEL_TYPE;

#ifdef __TARGET_ARCH_x86
struct thread_struct___python {
    unsigned long fsbase;
} KERNEL_TYPE;

struct pt_regs___python {
    unsigned long di;
    unsigned long sp;
} KERNEL_TYPE;

#define THREAD_POINTER thread.fsbase
#define FIRST_ARGUMENT di
#else
struct thread_struct___python {
    struct {
        unsigned long tp_value;
    } uw;
} KERNEL_TYPE;

struct pt_regs___python {
    __u64 sp;
    __u64 orig_x0;
} KERNEL_TYPE;

#define THREAD_POINTER thread.uw.tp_value
#define FIRST_ARGUMENT orig_x0
#endif

struct task_struct___python {
    int pid;
    struct mm_struct___python *mm;
    struct signal_struct___python *signal;
    struct pid *thread_pid;
    struct list_head___python thread_node;
    struct thread_struct___python thread;
} KERNEL_TYPE;

/*
 * Tells the verifier a bound at the very place where it needs one. Linux 6.1 does not learn it from
 * a comparison if the compiler has put a copy of the value on the stack.
 */
#define PYTHON_AT_MOST(value, most)                                                                \
    ({                                                                                             \
        __u64 bounded_ = (value);                                                                  \
        __asm__ volatile("if %0 <= %1 goto +1; %0 = %1" : "+r"(bounded_) : "i"(most));             \
        bounded_;                                                                                  \
    })

static __always_inline bool python_read(const struct python_walk *walk, void *copy, __u64 size,
                                        __u64 address)
{
    if (walk->other)
        return bpf_copy_from_user_task(copy, (__u32)size, (const void *)address, walk->other, 0) ==
               0;
    return bpf_probe_read_user(copy, (__u32)size, (const void *)address) == 0;
}

/* 0 if it cannot be read. */
static __always_inline __u64 python_word(const struct python_walk *walk, __u64 address)
{
    __u64 word;
    python_read(walk, &word, sizeof word, address);
    return word;
}

static __always_inline bool python_load(const struct python_walk *walk, __u64 address, __u64 size)
{
    return python_read(walk, walk->scratch->object, size & 0xff, address);
}

/* What lies at that offset of the object that was loaded last, in the low bits. */
static __always_inline __u64 python_member(const struct python_scratch *scratch, __u64 offset)
{
    return scratch->object[offset / 8 & 31] >> (offset % 8 * 8);
}

static __always_inline __u64 python_mix(__u64 hash, __u64 value)
{
    hash = (hash ^ value) * 0x9e3779b97f4a7c15ULL;
    return hash ^ hash >> 32;
}

/* A program that embeds Python may have got its own copy of a type, which has the same name. */
static __always_inline bool python_is_type(const struct python_walk *walk, __u64 type, __u64 wanted)
{
    if (type == wanted)
        return true;
    const __u64 name = python_word(walk, type + PYTHON_TYPE_NAME);
    return name != 0 && name == python_word(walk, wanted + PYTHON_TYPE_NAME);
}

/* A pthread_t points to the thread's register of local storage or, on arm64, a little below. */
static __always_inline bool python_is_same_thread(__u64 thread_pointer, __u64 pthread)
{
    return pthread != 0 && thread_pointer - pthread < PYTHON_MAX_PTHREAD_SIZE;
}

/* Loads a state, and if it is this thread's, takes its innermost frame. */
static __always_inline bool python_try_thread(const struct python_walk *walk, __u64 thread)
{
    const struct python_layout *layout = &walk->python->layout;
    struct python_scratch *scratch = walk->scratch;
    if (!python_load(walk, thread, layout->thread_id + 8ULL) ||
        !python_is_same_thread(scratch->thread_pointer, python_member(scratch, layout->thread_id)))
        return false;
    scratch->frame = python_member(scratch, layout->thread_frame);
    if (layout->minor == 11 || layout->minor == 12) {
        scratch->cframe = scratch->frame;
        scratch->frame = python_word(walk, scratch->cframe + layout->cframe_frame);
    }
    return true;
}

/*
 * One step through the states of all threads, in all interpreters. A thread has more than one if
 * it uses subinterpreters, or has just made another thread's.
 */
static long python_search_step(__u32 index, const struct python_walk *walk)
{
    const struct python_layout *layout = &walk->python->layout;
    struct python_scratch *scratch = walk->scratch;
    if (!scratch->thread) {
        if (!scratch->interpreter)
            return 1;
        scratch->thread = python_word(walk, scratch->interpreter + layout->interpreter_threads);
        scratch->interpreter = python_word(walk, scratch->interpreter + layout->interpreter_next);
        return 0;
    }
    if (python_try_thread(walk, scratch->thread))
        scratch->found = scratch->thread;
    scratch->thread = python_member(scratch, offsetof(struct python_thread_links, next));
    return scratch->frame != 0;
}

/* Whether the state that was loaded last is still in its interpreter's list, and so not freed. */
static __always_inline bool python_is_listed(const struct python_walk *walk, __u64 thread)
{
    const struct python_thread_links *links = (const void *)walk->scratch->object;
    return python_word(walk, links->previous
                                 ? links->previous + offsetof(struct python_thread_links, next)
                                 : links->interpreter + walk->python->layout.interpreter_threads) ==
           thread;
}

/*
 * Sets `found` and `frame`. New states come first in the list, so a thread that had none is looked
 * for among the older ones only now and then.
 */
static __always_inline void python_find_thread(struct python_walk *walk,
                                               const struct task_struct___python *task)
{
    struct python_scratch *scratch = walk->scratch;
    const __u32 tid = (__u32)task->pid, slot = tid % PYTHON_HINT_SLOTS;
    struct python_hint *hint = bpf_map_lookup_elem(&python_hints, &slot);
    scratch->thread_pointer = task->THREAD_POINTER;
    scratch->found = scratch->frame = scratch->thread = 0;
    if (!hint)
        return;
    const __u64 hinted = hint->thread;
    if (hinted && python_try_thread(walk, hinted) && python_is_listed(walk, hinted))
        scratch->found = hinted;
    else
        scratch->frame = 0;
    if (scratch->frame)
        return;

    const __u64 now = bpf_ktime_get_ns();
    const bool searches_all = hint->tid != tid || (hinted && !scratch->found) ||
                              now - hint->searched_at > PYTHON_SEARCH_EVERY;
    if (searches_all)
        hint->searched_at = now;
    scratch->interpreter =
        python_word(walk, walk->python->runtime + walk->python->layout.runtime_interpreters);
    bpf_loop(searches_all ? PYTHON_MAX_THREADS : PYTHON_NEWEST_THREADS, python_search_step, walk,
             0);
    hint->tid = tid;
    hint->thread = scratch->found;
}

/*
 * Appends a string's characters. Returns their width, or 0 if it appended none. A read costs the
 * same whatever its size, so the first takes enough for most strings. Only their own bytes count.
 */
static __noinline __u32 python_put_text(const struct python_walk *walk, __u64 text)
{
    const struct python_layout *layout = &walk->python->layout;
    struct python_scratch *scratch = walk->scratch;
    const struct python_object_head *head = (const void *)scratch->text;
    __u64 taken = PYTHON_PAGE_SIZE - text % PYTHON_PAGE_SIZE;
    if (taken < sizeof *head)
        taken = sizeof *head;
    taken = PYTHON_AT_MOST(taken, sizeof scratch->text);
    if (!python_read(walk, scratch->text, taken, text) ||
        !python_is_type(walk, head->type, walk->python->text_type) ||
        !(head->state & PYTHON_TEXT_IS_COMPACT) || head->length > PYTHON_MAX_TEXT)
        return 0;
    const __u32 width = PYTHON_TEXT_WIDTH(head->state);
    const __u64 start =
        head->state & PYTHON_TEXT_IS_ASCII ? layout->ascii_text : layout->other_text;
    const __u64 size = head->length * width, at = scratch->size;
    if (size > PYTHON_MAX_TEXT)
        return 0;
    void *copy = scratch->bytes + PYTHON_AT_MOST(at, PYTHON_RECORD_SIZE - PYTHON_MAX_TEXT);
    const __u64 latest = sizeof scratch->text - PYTHON_BLOCK_SIZE;
    if (start <= latest && size <= PYTHON_BLOCK_SIZE && start + size <= taken)
        *(struct python_block *)copy =
            *(const struct python_block *)((const char *)scratch->text +
                                           PYTHON_AT_MOST(start, latest));
    else if (!python_read(walk, copy, PYTHON_AT_MOST(size, PYTHON_MAX_TEXT), text + start))
        return 0;
    scratch->size = at + size;
    scratch->name_hash = head->hash + size;
    return width;
}

/*
 * Code from a file is the same for as long as all its addresses are. Code that a program makes from
 * a string often takes the very addresses of the last such code, so its table is always sent.
 */
static __always_inline bool python_is_lasting(const struct python_scratch *scratch, __u64 file)
{
    __u64 start;
    __builtin_memcpy(&start,
                     scratch->bytes + PYTHON_AT_MOST(file, PYTHON_RECORD_SIZE - sizeof start),
                     sizeof start);
    return (char)start == '/' || start == 0x206e657a6f72663cULL; /* "<frozen " */
}

/* Appends a line table, unless it was sent lately. Returns the entry's flags. */
static __noinline __u32 python_put_table(const struct python_walk *walk, __u64 table, __u64 key)
{
    struct python_scratch *scratch = walk->scratch;
    __u64 *sent = &walk->sent->keys[key % PYTHON_SENT_SLOTS];
    if (*sent == key + scratch->epoch && scratch->file_is_lasting && scratch->trusts_sent)
        return 0;
    struct python_object_head head;
    if (!python_read(walk, &head, offsetof(struct python_object_head, hash), table) ||
        !python_is_type(walk, head.type, walk->python->bytes_type))
        return 0;
    const __u64 size = PYTHON_AT_MOST(head.length, PYTHON_MAX_TABLE);
    const __u64 end = scratch->size + size;
    const __u64 at = PYTHON_AT_MOST(scratch->size, PYTHON_RECORD_SIZE - PYTHON_MAX_TABLE);
    if (end > scratch->room / 2 ||
        !python_read(walk, scratch->bytes + at, size, table + PYTHON_BYTES_DATA))
        return 0;
    scratch->size = end;
    *sent = key + scratch->epoch;
    return PYTHON_HAS_TABLE | (size < head.length ? PYTHON_TABLE_IS_CUT : 0);
}

/* NULL unless there is room for it and its names. */
static __always_inline struct python_entry *python_new_entry(struct python_scratch *scratch)
{
    const __u64 at =
        PYTHON_AT_MOST(scratch->size, PYTHON_RECORD_SIZE - sizeof(struct python_entry));
    if (at + sizeof(struct python_entry) + 2UL * PYTHON_MAX_TEXT > scratch->room)
        return NULL;
    struct python_entry *entry = (void *)(scratch->bytes + at);
    *entry = (struct python_entry){0};
    scratch->size = at + sizeof *entry;
    return entry;
}

static __always_inline bool python_put_boundary(struct python_scratch *scratch, __u64 address)
{
    struct python_entry *entry = python_new_entry(scratch);
    if (!entry)
        return false;
    entry->key = address;
    entry->flags = PYTHON_BOUNDARY;
    return true;
}

static __always_inline bool python_load_code(const struct python_walk *walk, __u64 code)
{
    const struct python_layout *layout = &walk->python->layout;
    const struct python_object_head *head = (const void *)walk->scratch->object;
    /* Until 3.11 a frame outlives its code by a moment. Freed, the count is 0 or a pointer. */
    return python_load(walk, code, layout->code_table + 8ULL) &&
           python_is_type(walk, head->type, walk->python->code_type) &&
           (layout->minor > 11 || (head->references - 1) >> 32 == 0);
}

/* Appends what the code object that was loaded last says. */
static __always_inline void python_describe(const struct python_walk *walk,
                                            struct python_entry *entry, __u64 code)
{
    const struct python_layout *layout = &walk->python->layout;
    struct python_scratch *scratch = walk->scratch;
    const __u64 file = python_member(scratch, layout->code_file);
    const __u64 table = python_member(scratch, layout->code_table);
    entry->first_line = (__s32)python_member(scratch, layout->code_first_line);

    __u64 start = scratch->size;
    scratch->name_hash = 0;
    entry->widths = (__u8)python_put_text(walk, python_member(scratch, layout->code_name));
    entry->name_size = (__u16)(scratch->size - start);
    entry->key = python_mix(python_mix(python_mix(scratch->family, code), table ^ file << 20),
                            scratch->name_hash + ((__u64)entry->first_line << 32));
    if (file == scratch->last_file) {
        entry->flags = PYTHON_SAME_FILE;
    } else {
        start = scratch->size;
        entry->widths |= (__u8)(python_put_text(walk, file) << 4);
        entry->file_size = (__u16)(scratch->size - start);
        scratch->file_is_lasting = python_is_lasting(scratch, start);
        scratch->last_file = file;
    }
    start = scratch->size;
    entry->flags |= (__u8)python_put_table(walk, table, entry->key);
    entry->table_size = (__u16)(scratch->size - start);
}

static __always_inline bool python_put_frame(const struct python_walk *walk)
{
    const struct python_layout *layout = &walk->python->layout;
    struct python_scratch *scratch = walk->scratch;
    /* 3.14 keeps a tag in the low bits. */
    const __u64 code = python_member(scratch, layout->frame_code) & ~7ULL;
    __u64 instruction = python_member(scratch, layout->frame_instruction);
    if (layout->minor >= 11)
        instruction -= code + layout->code_instructions;
    else if (layout->minor == 10)
        instruction *= 2;
    if (!code || (code != scratch->last_code && !python_load_code(walk, code)))
        return false;
    struct python_entry *entry = python_new_entry(scratch);
    if (!entry)
        return false;
    entry->instruction = (__s32)instruction;
    if (code == scratch->last_code)
        entry->flags = PYTHON_SAME_CODE;
    else
        python_describe(walk, entry, code);
    scratch->last_code = code;
    return true;
}

/* In 3.11 each call of the evaluator has a _PyCFrame, and runs the frames down to the next one's.
 */
static __always_inline void python_look_outwards(const struct python_walk *walk)
{
    struct python_scratch *scratch = walk->scratch;
    const __u64 frame = walk->python->layout.cframe_frame;
    scratch->outer_cframe = python_word(walk, scratch->cframe + frame + 8);
    scratch->outer_frame =
        scratch->outer_cframe ? python_word(walk, scratch->outer_cframe + frame) : 0;
}

/* Loads a frame, from the window if that has it. */
static __always_inline bool python_load_frame(const struct python_walk *walk, __u64 frame)
{
    struct python_scratch *scratch = walk->scratch;
    const __u64 size = walk->python->layout.frame_size;
    if (frame < scratch->window_start || frame + size > scratch->window_end)
        return python_load(walk, frame, size);
    const __u64 first = (frame - scratch->window_start) / 8 % (PYTHON_WINDOW_SIZE / 8);
    *(struct python_block *)scratch->object = *(const struct python_block *)&scratch->window[first];
    return true;
}

/* From 3.11 a thread's own frames lie one after the other, so one read takes several callers. */
static __always_inline void python_read_callers(const struct python_walk *walk, __u64 frame)
{
    struct python_scratch *scratch = walk->scratch;
    const __u64 caller = scratch->frame, page = frame - frame % PYTHON_PAGE_SIZE;
    if (caller >= frame || caller < page ||
        (caller >= scratch->window_start && caller < scratch->window_end))
        return;
    const __u64 end = caller + walk->python->layout.frame_size;
    const __u64 size = PYTHON_AT_MOST(end - page, PYTHON_WINDOW_SIZE);
    scratch->window_start = end - size;
    scratch->window_end = python_read(walk, scratch->window, size, end - size) ? end : 0;
}

static long python_walk_step(__u32 index, const struct python_walk *walk)
{
    const struct python_layout *layout = &walk->python->layout;
    struct python_scratch *scratch = walk->scratch;
    const __u64 frame = scratch->frame;
    if (!python_load_frame(walk, frame))
        return 1;
    scratch->frame = python_member(scratch, layout->frame_previous);
    const __u8 owner = (__u8)python_member(scratch, layout->frame_owner);
    const bool is_boundary = layout->minor >= 12 && owner >= PYTHON_OWNED_BY_C;
    if (layout->minor >= 11 && owner == PYTHON_OWNED_BY_THREAD)
        python_read_callers(walk, frame);
    if (is_boundary ? !python_put_boundary(scratch, frame) : !python_put_frame(walk))
        return 1;
    if (layout->minor == 11 && scratch->frame == scratch->outer_frame) {
        if (!python_put_boundary(scratch, scratch->cframe))
            return 1;
        scratch->cframe = scratch->outer_cframe;
        python_look_outwards(walk);
    }
    scratch->record.is_whole = scratch->frame == 0;
    return scratch->frame == 0;
}

/*
 * False unless the task is of a Python process that the daemon has found. A walk without a scratch
 * of its own gets the CPU's.
 */
static __always_inline bool python_begin(struct python_walk *walk,
                                         const struct task_struct___python *task)
{
    const struct mm_struct___python *memory = task->mm;
    if (!python_is_on || !memory)
        return false;
    const struct python_family family = {memory->start_code, memory->end_code, memory->start_stack};
    const __u32 first = 0;
    walk->python = bpf_map_lookup_elem(&python_families, &family);
    if (!walk->python)
        return false;
    if (!walk->scratch) {
        walk->scratch = bpf_map_lookup_elem(&python_scratch, &first);
        walk->sent = bpf_map_lookup_elem(&python_sent, &first);
    }
    if (!walk->scratch || !walk->sent)
        return false;
    walk->scratch->family = family.start_stack;
    return true;
}

static __always_inline const struct pt_regs___python *
python_user_registers(struct task_struct *task)
{
    return (const void *)bpf_task_pt_regs(task);
}

/* Makes the record of a thread's frames in the scratch. Returns its size, or 0 if there are none.
 */
static __always_inline __u64 python_make_record(struct python_walk *walk, struct task_struct *task)
{
    struct python_scratch *scratch = walk->scratch;
    python_find_thread(walk, (const void *)task);
    if (!scratch->frame)
        return 0;

    const struct pt_regs___python *registers = python_user_registers(task);
    scratch->record = (struct python_record){.sp = BPF_CORE_READ(registers, sp),
                                             .evaluator = walk->python->evaluator,
                                             .minor = walk->python->layout.minor};
    scratch->size = sizeof scratch->record;
    scratch->last_code = scratch->last_file = scratch->window_end = 0;
    scratch->epoch = (bpf_ktime_get_ns() >> PYTHON_RESEND_BITS) + scratch->failures;
    if (walk->python->layout.minor == 11)
        python_look_outwards(walk);
    bpf_loop(PYTHON_MAX_FRAMES, python_walk_step, walk, 0);

    scratch->record.size = (__u32)scratch->size;
    return PYTHON_AT_MOST(scratch->size, PYTHON_RECORD_SIZE);
}

/*
 * Writes the current thread's frames to the recorder's ring, and returns their size. Unless it
 * `is_sure` that a sample will follow, the record may be dropped, so later ones do not rely on it.
 */
static __always_inline __u64 python_output(void *context, bool is_sure)
{
    struct python_walk walk = {0};
    struct task_struct *task = bpf_get_current_task_btf();
    if (!python_begin(&walk, (const void *)task))
        return 0;
    struct python_scratch *scratch = walk.scratch;
    scratch->trusts_sent = is_sure;
    scratch->room = PYTHON_RECORD_SIZE;
    const __u64 size = python_make_record(&walk, task);
    if (size > 0 && (bpf_perf_event_output(context, &python_outputs, BPF_F_CURRENT_CPU,
                                           scratch->bytes, size) < 0 ||
                     !is_sure))
        scratch->failures++;
    return size;
}

/* For a program that may sleep, and so cannot use a CPU's scratch. One thread runs it at a time. */
struct python_scan {
    struct python_scratch scratch; /* the record is in its `bytes` */
    struct python_sent sent;
};

/* Makes the record of a thread that is off its CPU, in at most `room` bytes. Returns its size. */
static __always_inline __u64 python_scan_thread(struct python_scan *scan, struct task_struct *task,
                                                __u64 room)
{
    struct python_walk walk = {.scratch = &scan->scratch, .sent = &scan->sent, .other = task};
    if (!python_begin(&walk, (const void *)task))
        return 0;
    scan->scratch.trusts_sent = true;
    scan->scratch.room = room;
    return python_make_record(&walk, task);
}

/* Call it if the last record did not reach the daemon. */
static __always_inline void python_scan_forget(struct python_scan *scan)
{
    scan->scratch.failures++;
}
