#include "lib/runtime/hotspot.h"

#include <errno.h>

#include "lib/base/clock.h"
#include "lib/base/quantity.h"
#include "lib/runtime/hotspot_frames.h"

/* What samples have not met for a while is forgotten, and sooner if there is much of it. */
#define KEEP_FOR (2 * MINUTE)
#define PRUNE_EVERY (10 * SECOND)
#define USUAL_WEIGHT (8 * MIB)
#define RETRY_AFTER (10 * SECOND)

struct hotspot {
    struct hotspot_frames frames;
    struct hotspot_exports exports;
    int layout_result; /* -EAGAIN until it has been read */
    bool is_ready;
    uint64_t next_attempt;
    uint64_t pruned;
};

static bool is_its_file(const char *path)
{
    const char *name = strrchr(path, '/');
    return name && strncmp(name, "/libjvm.so", strlen("/libjvm.so")) == 0;
}

static bool open_jvm(struct runtime_process *process, const struct elf_file *file, uint64_t bias,
                     void **state)
{
    struct hotspot_exports exports;
    if (!hotspot_find_exports(file, bias, &exports)) {
        runtime_remark(process, "This JVM is not HotSpot, so its Java methods are not named.");
        return false;
    }
    struct hotspot *jvm = malloc(sizeof *jvm);
    if (jvm)
        *jvm = (struct hotspot){
            .frames.vm.process = process, .exports = exports, .layout_result = -EAGAIN};
    return (*state = jvm) != NULL;
}

static void close_jvm(void *state)
{
    struct hotspot *jvm = state;
    hotspot_forget_frames(&jvm->frames);
    code_blobs_prune(&jvm->frames.blobs, TIME_NEVER);
    java_methods_prune(&jvm->frames.methods, TIME_NEVER);
    free(jvm);
}

static void read_layout(struct hotspot *jvm)
{
    struct hotspot_vm *vm = &jvm->frames.vm;
    const int result = jvm->layout_result =
        hotspot_read_layout(vm->process, &jvm->exports, &vm->layout);
    jvm->next_attempt = result == -ENOTSUP  ? TIME_NEVER
                        : result == -EAGAIN ? 0
                                            : vm->now + RETRY_AFTER;
    /* Up to Java 8, HotSpot had numbers of its own, of which the last was 25. */
    if (result == -ENOTSUP && !hotspot_has(&vm->layout, CODE_HEAPS))
        runtime_remark(vm->process,
                       "Java 8 and older are not supported, so its methods are not named.");
    else if (result == -ENOTSUP)
        runtime_remark(vm->process, "Java %s is not supported, so its methods are not named.",
                       vm->layout.release);
    else if (result == -EACCES || result == -EPERM)
        runtime_remark(vm->process,
                       "The JVM's memory cannot be read, so its methods are not named: "
                       "grant CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH.");
    else
        runtime_remark(vm->process, "%s", "");
}

static void prune(struct hotspot *jvm)
{
    struct hotspot_frames *frames = &jvm->frames;
    const uint64_t now = frames->vm.now, weight = frames->blobs.weight + frames->methods.weight;
    if (now < jvm->pruned + PRUNE_EVERY)
        return;
    const uint64_t keep_for = KEEP_FOR / MAX(weight / USUAL_WEIGHT, 1U);
    code_blobs_prune(&frames->blobs, time_subtract(now, MAX(keep_for, PRUNE_EVERY)));
    java_methods_prune(&frames->methods, time_subtract(now, MAX(keep_for, PRUNE_EVERY)));
    jvm->pruned = now;
}

static void begin_job(void *state)
{
    struct hotspot *jvm = state;
    struct hotspot_vm *vm = &jvm->frames.vm;
    vm->now = clock_now();
    vm->is_unreadable = vm->lacks_names = vm->is_last_attempt = false;
    if (jvm->layout_result < 0 && vm->now >= jvm->next_attempt)
        read_layout(jvm);
    if (jvm->layout_result == 0 && !jvm->is_ready)
        jvm->is_ready = hotspot_find_code(vm);
    prune(jvm);
}

static enum unwind_outcome step(void *state, const struct stack_dump *dump,
                                struct frame_state *registers, uint64_t *frame)
{
    struct hotspot *jvm = state;
    return jvm->is_ready ? hotspot_step(&jvm->frames, dump->time, registers, frame)
                         : UNWIND_NOT_MINE;
}

static bool confirm_job(void *state, bool is_next_last)
{
    struct hotspot *jvm = state;
    struct hotspot_frames *frames = &jvm->frames;
    struct hotspot_vm *vm = &frames->vm;
    hotspot_forget_frames(frames);
    vm->is_last_attempt = is_next_last;
    if (!jvm->is_ready)
        return true;
    if (vm->lacks_names)
        runtime_hurry(vm->process);

    CLEANUP(hearing_release) struct hearing hearing = {0};
    hearing_add(&hearing, &vm->unloading, 1);
    code_blobs_summon(&frames->blobs, &hearing);
    java_methods_summon(&frames->methods, &hearing);
    const bool was_unreadable = vm->is_unreadable;
    vm->is_unreadable = was_unreadable || !hearing_hold(&hearing, vm);
    bool holds = code_blobs_judge(&frames->blobs, vm, &hearing);
    holds &= java_methods_judge(&frames->methods, vm, &hearing);
    if (vm->is_unreadable)
        return was_unreadable;
    if (hearing_confirms(&hearing, 0, 1))
        return holds;

    /* Once it is known, more unloading while the job is done again changes nothing. */
    holds &= vm->unloaded >= vm->now;
    hotspot_note_unloading(vm);
    vm->unloaded = clock_now();
    code_blobs_doubt_new(&frames->blobs, vm);
    java_methods_doubt_new(&frames->methods, vm);
    return holds;
}

const struct runtime hotspot_runtime = {
    .name = "java",
    .is_its_file = is_its_file,
    .reads_memory = true,
    .open = open_jvm,
    .close = close_jvm,
    .begin_job = begin_job,
    .step = step,
    .confirm_job = confirm_job,
};
