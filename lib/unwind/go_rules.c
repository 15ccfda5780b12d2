#include "lib/unwind/go_rules.h"

#include "lib/unwind/code_rules.h"

enum {
    MAX_CLOSURES = 16,
    MAX_FRAME_SIZE = 1 << 30,
};

static bool is_either(const struct go_function *function, const char *one, const char *other)
{
    return strcmp(function->name, one) == 0 || strcmp(function->name, other) == 0;
}

static struct rule rule_of_size(const struct machine *machine, int32_t size)
{
    struct rule rule = rule_of_record(machine);
    rule.cfa_register = machine->sp;
    rule.loses_sp = false;
    rule.has_record = size > 0;
    rule.is_frameless_go = size == 0;
    rule.cfa_offset = machine->has_link_register ? size : size + 8;
    rule.ra_offset = machine->has_link_register ? -size : -8;
    rule.fp_offset = size > 0 ? rule.ra_offset - 8 : RULE_NOT_SAVED;
    return rule;
}

static struct rule rule_of_switch(const struct machine *machine, const struct go_function *function,
                                  uint64_t offset, uint32_t size)
{
    /* After these two the goroutine is put aside, and the scheduler's stack begins anew. */
    const bool comes_back = !is_either(function, "runtime.mcall", "runtime.morestack");
    if (comes_back && size > 0)
        return rule_of_record(machine);
    if (comes_back && !is_either(function, "runtime.systemstack", "runtime.asmcgocall"))
        return (struct rule){.kind = RULE_UNKNOWN};
    return (struct rule){.kind = RULE_GO_SWITCH,
                         .has_record = comes_back,
                         .cfa_offset = (int32_t)(offset - function->offset)};
}

bool go_rule(const struct machine *machine, const struct go_table *table, struct bytes code,
             uint64_t offset, bool is_return, struct rule *rule)
{
    struct go_function function;
    uint32_t size;
    if (!go_table_find(table, offset - is_return, &function) ||
        !go_table_frame_size(table, &function, offset - is_return, &size) || size > MAX_FRAME_SIZE)
        return false;
    if (is_either(&function, "runtime.goexit", "runtime.mstart") ||
        (function.flags & GO_FUNCTION_IS_OUTERMOST &&
         strcmp(function.name, "runtime.sigtramp") != 0)) {
        *rule = (struct rule){.kind = RULE_OUTERMOST};
    } else if (function.flags & GO_FUNCTION_SWITCHES_STACK && offset != function.offset) {
        *rule = rule_of_switch(machine, &function, offset, size);
    } else {
        *rule = rule_of_size(machine, (int32_t)size);
        if (!is_return && code_saves_frame_pointer(machine, code, offset)) {
            rule->fp_offset = RULE_NOT_SAVED;
            rule->has_record = false;
        }
        /* A signal's handler makes these look as if they were called. On arm64 it moves sp too. */
        rule->interrupts = is_either(&function, "runtime.asyncPreempt", "runtime.sigpanic");
        if (rule->interrupts && machine->has_link_register)
            *rule = (struct rule){.kind = RULE_UNKNOWN};
    }
    return true;
}

/* The linker puts f.func1 and its like straight after f. */
bool go_closure_parent(const struct go_table *table, uint64_t offset, uint64_t *parent)
{
    struct go_function closure, function;
    if (!go_table_find(table, offset, &closure))
        return false;
    const char *suffix = strrchr(closure.name, '.');
    if (!suffix || strncmp(suffix, ".func", strlen(".func")) != 0)
        return false;
    const size_t length = (size_t)(suffix - closure.name);
    for (size_t back = 1; back <= MIN(closure.index, (size_t)MAX_CLOSURES); back++) {
        if (go_table_function(table, closure.index - back, &function) &&
            strncmp(function.name, closure.name, length) == 0 && function.name[length] == '\0') {
            *parent = function.offset;
            return true;
        }
    }
    return false;
}
