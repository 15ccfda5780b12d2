#include "daemon/bpf/kernel_word.h"

#include <bpf/libbpf.h>
#include <errno.h>
#include <stdlib.h>

#include "lib/base/cleanup.h"

static int link_program(struct bpf_program *program, uint32_t cast_id)
{
    const size_t count = bpf_program__insn_cnt(program);
    CLEANUP(free_pointer) struct bpf_insn *code = calloc(count, sizeof *code);
    if (!code)
        return -ENOMEM;
    for (size_t i = 0; i < count; i++) {
        code[i] = bpf_program__insns(program)[i];
        if (code[i].code == (BPF_JMP | BPF_CALL) && code[i].imm == KERNEL_WORD_CAST) {
            code[i].src_reg = BPF_PSEUDO_KFUNC_CALL;
            code[i].imm = (int32_t)cast_id;
        }
    }
    return bpf_program__set_insns(program, code, count);
}

int kernel_word_link(struct bpf_object *object, uint32_t cast_id)
{
    int result = 0;
    for (struct bpf_program *program = NULL;
         result == 0 && (program = bpf_object__next_program(object, program));)
        result = link_program(program, cast_id);
    return result;
}
