#include "daemon/symbols/child.h"

#include <errno.h>
#include <fnmatch.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "daemon/symbols/file_cache.h"
#include "daemon/symbols/sandbox.h"
#include "daemon/symbols/source_budget.h"
#include "daemon/symbols/unwind_job.h"
#include "daemon/symbols/wire.h"
#include "lib/base/clock.h"
#include "lib/runtime/python_build.h"
#include "lib/symbols/code_copy.h"
#include "lib/symbols/symbol_search.h"

struct task {
    struct file_cache *cache;
    struct unwind_state *unwinding;
    const struct symbol_job *job;
    int pool; /* the descriptor that came with the job, or -1 */
    struct buffer reply;
    elf_function_table matches;
};

static int name_by_maps(struct task *task, int own)
{
    const struct symbol_job *job = task->job;
    const struct code_file *file = &job->files.items[0];
    struct jit_maps maps = {
        {job->files.count > 1 ? file_cache_get(task->cache, job, 1)->descriptor : -1, own},
        .size = UINT64_MAX};
    if (file->kind == MODULE_FILE)
        maps = (struct jit_maps){
            {maps.descriptors[0], -1}, file->user.start, file->user.size, file->user.offset};
    return maps.descriptors[0] < 0 && maps.descriptors[1] < 0
               ? -ENOENT
               : symbol_search_jit_maps(&maps, job->offsets.items, job->offsets.count,
                                        &task->reply);
}

static int name_offsets(struct task *task)
{
    const struct symbol_job *job = task->job;
    struct cached_file *file = file_cache_get(task->cache, job, 0);
    const struct bytes id = file->elf ? elf_file_build_id(file->elf) : (struct bytes){0};
    buffer_put_sized(&task->reply, id.data, id.size);
    if (!file->elf)
        return name_by_maps(task, file->descriptor);
    if (job->offsets.count > 0)
        file_cache_seek_debug(task->cache, file, 0);
    const bool is_vdso = job->files.items[0].kind == MODULE_VDSO;
    const int result = symbol_search_elf(file->elf, file->debug, !file->debug && is_vdso,
                                         job->offsets.items, job->offsets.count, &task->reply);
    if (job->skips_sources && job->offsets.count > 0)
        reply_put_source(&task->reply,
                         &(struct found_source){job->offsets.items[0], .size = UINT64_MAX});
    else if (job->offsets.count > 0)
        source_budget_answer(task->cache, file, job, &task->reply);
    return result;
}

static int unwind_dumps(struct task *task)
{
    return unwind_job_answer(task->unwinding, task->cache, task->job, task->pool, &task->reply);
}

static int match_glob(void *context, const struct elf_function *function)
{
    struct task *task = context;
    if (function->is_stub || function->is_label || fnmatch(task->job->glob, function->name, 0) != 0)
        return 0;
    /* Each may be visited twice. */
    if (task->matches.count / 2 > task->job->limit)
        return -E2BIG;
    return ARRAY_PUSH(&task->matches, *function) ? 0 : -ENOMEM;
}

/* The reply is read by function_list.c. */
static int list_functions(struct task *task)
{
    struct cached_file *file = file_cache_get(task->cache, task->job, 0);
    if (!file->elf)
        return -ENOEXEC;
    file_cache_seek_debug(task->cache, file, 0);
    const int result = elf_file_visit_functions(file->elf, file->debug, match_glob, task);
    if (result < 0)
        return result;
    struct buffer *reply = &task->reply;
    buffer_put_byte(reply, elf_file_has_section(file->elf, ".gopclntab") ||
                               elf_file_has_section(file->elf, ".go.buildinfo") ||
                               elf_file_has_section(file->elf, ".note.go.buildid"));
    buffer_put_byte(reply, elf_file_has_section(file->elf, ".gcc_except_table"));
    buffer_put_varint(reply, elf_file_entry_offset(file->elf));
    ARRAY_SORT(&task->matches, elf_function_compare);
    size_t listed = 0;
    ARRAY_FOR_EACH(function, &task->matches) {
        if (listed > 0 && function[-1].offset == function->offset &&
            strcmp(function[-1].name, function->name) == 0)
            continue;
        if (++listed > task->job->limit)
            return -E2BIG;
        buffer_put_varint(reply, function->offset);
        buffer_put_varint(reply, function->size);
        buffer_put_byte(reply, function->binding);
        buffer_put_byte(reply, function->is_indirect);
        buffer_put(reply, function->name, strlen(function->name) + 1);
    }
    return 0;
}

static int copy_code(struct task *task)
{
    struct cached_file *file = file_cache_get(task->cache, task->job, 0);
    if (!file->elf)
        return -ENOENT;
    file_cache_seek_debug(task->cache, file, 0);
    return code_copy_answer(file->elf, file->debug, task->job->limit, &task->reply);
}

static int describe_python(struct task *task)
{
    const struct cached_file *file = file_cache_get(task->cache, task->job, 0);
    struct python_build build = {0};
    if (file->elf && python_build_read(file->elf, &build, NULL) == 0)
        buffer_put(&task->reply, &build, sizeof build);
    return file->elf ? 0 : -ENOENT;
}

static int (*const answerers[])(struct task *task) = {
    [JOB_NAME] = name_offsets, [JOB_UNWIND] = unwind_dumps,    [JOB_LIST] = list_functions,
    [JOB_CODE] = copy_code,    [JOB_PYTHON] = describe_python,
};

static int serve_job(struct file_cache *cache, struct unwind_state *unwinding)
{
    struct wire_header header;
    CLEANUP(buffer_free) struct buffer request = {0};
    CLEANUP(close_descriptor) int pool = -1;
    int result = wire_receive(CHILD_SOCKET, &header, &request, &pool, TIME_NEVER);
    if (result < 0)
        return result;
    CLEANUP(symbol_job_free_pointer)
    struct symbol_job *job = symbol_job_new((enum job_kind)header.value);
    struct task task = {.cache = cache, .unwinding = unwinding, .job = job, .pool = pool};
    result = job ? wire_parse_job(buffer_bytes(&request), job) : -ENOMEM;
    buffer_free(&request);
    file_cache_begin_job(cache);
    if (result == 0)
        result = answerers[job->kind](&task);
    if (task.reply.failed || task.reply.size > WIRE_MAX_SIZE)
        result = -ENOMEM;
    result = wire_send(CHILD_SOCKET, WIRE_REPLY, result,
                       result == 0 ? buffer_bytes(&task.reply) : (struct bytes){0}, -1, TIME_NEVER);
    buffer_free(&task.reply);
    ARRAY_FREE(&task.matches);
    return result;
}

void child_run(void)
{
    prctl(PR_SET_NAME, "perftaped-parse");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    close(STDOUT_FILENO);
    closefrom(STDERR_FILENO + 1);
    struct stat root = {0};
    stat("/", &root);
    const int confined = sandbox_enter();
    int result = wire_send(CHILD_SOCKET, WIRE_READY, confined, (struct bytes){0}, -1, TIME_NEVER);
    struct file_cache cache = {.socket = CHILD_SOCKET, .root_device = root.st_dev};
    struct unwind_state unwinding = {0};
    while (confined == 0 && (result == 0 || result == -ETIMEDOUT)) {
        const uint64_t processes_expire =
            unwinding.walker ? runtime_walker_expire(unwinding.walker, clock_now()) : TIME_NEVER;
        const uint64_t files_expire = file_cache_expire(&cache);
        result = wire_wait(CHILD_SOCKET, MIN(files_expire, processes_expire));
        if (result == 0)
            result = serve_job(&cache, &unwinding);
    }
    _exit(EXIT_SUCCESS);
}
