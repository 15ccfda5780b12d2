#include "lib/segment/traced_code.h"

#include "lib/base/quantity.h"
#include "lib/symbols/code_copy.h"

#define MAX_CODE_A_FILE (32 * MIB)
#define MAX_CODE_A_SEGMENT (64 * MIB) /* with the names: well within SEGMENT_MAX_NOTE_BYTES */

void traced_code_ask(struct naming *naming, struct module *module, const struct process *process,
                     const struct mapping *mapping)
{
    if (module->copied_in == naming->notes->serial ||
        (module->file.kind != MODULE_FILE && module->file.kind != MODULE_VDSO))
        return;
    struct code_file file = module->file;
    file.user = process_table_user(naming->table, process, mapping);
    CLEANUP(symbol_job_free_pointer) struct symbol_job *job = symbol_job_new(JOB_CODE);
    if (!job || !symbol_job_add_file(job, &file))
        return;
    job->subject = module_hold(module);
    job->segment = module->copied_in = naming->notes->serial;
    job->limit = MAX_CODE_A_FILE;
    naming->unanswered++;
    naming->outlet.submit(naming->outlet.context, TAKE_POINTER(job));
}

void traced_code_take_answer(struct naming *naming, const struct symbol_job *job)
{
    CLEANUP(module_drop_pointer) struct module *module = job->subject;
    if (job->segment != naming->notes->serial)
        return;
    naming->unanswered--;
    const bool fits = naming->code_copied + job->reply.size <= MAX_CODE_A_SEGMENT;
    naming->has_cut_code |= !fits || job->reply.size >= MAX_CODE_A_FILE;
    if (job->result < 0 || !fits)
        return;
    naming->code_copied += job->reply.size;
    const uint32_t id = process_notes_add_module(naming->notes, module);
    if (id != 0)
        code_copy_visit(buffer_bytes(&job->reply), id, naming->notes->write,
                        naming->notes->context);
}
