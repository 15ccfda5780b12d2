/* The names and lines of a JVM's methods, by the address of each one's `Method`. */
#pragma once

#include "lib/base/map.h"
#include "lib/runtime/hotspot_vm.h"

#define METHOD_MAX_WITNESSES 7

enum class_life {
    CLASS_FLEETING, /* hidden, or one of a few that a loader has: such as generated code */
    CLASS_SETTLED,  /* its loader has many, and so is unlikely to have come just now */
    CLASS_PERMANENT,
};

struct java_method {
    uint64_t address;
    uint64_t bytecodes; /* their address */
    uint32_t bytecode_size;
    enum class_life life;
    const char *name; /* package.Class.method */
    const char *file;
    struct bytes line_table;

    uint64_t first_seen;
    uint64_t sure_from; /* it was there for the samples from this time on */
    uint64_t confirmed;
    uint64_t used;
    bool is_due; /* to be confirmed */
    size_t first_heard;
    size_t witness_count;
    struct witness witnesses[METHOD_MAX_WITNESSES];
};

/* Zeroed when empty. */
struct java_methods {
    ARRAY(struct java_method *) list;
    struct map by_address;
    ARRAY(struct java_method *) due;
    struct map lives; /* by loader, in this job */
    size_t weight;
};

/*
 * NULL if no method is there. Unless it has been confirmed since `since`, it will be when the job
 * ends. It is valid until then.
 */
struct java_method *java_method_at(struct java_methods *methods, struct hotspot_vm *vm,
                                   uint64_t address, uint64_t since);
/* Whether it can be named in a sample of that time. */
bool java_method_is_sure(const struct java_method *method, const struct hotspot_vm *vm,
                         uint64_t time);
struct runtime_call java_method_call(const struct java_method *method, const struct hotspot_vm *vm,
                                     uint32_t bytecode);

void java_methods_summon(struct java_methods *methods, struct hearing *hearing);
/* Forgets those that the hearing did not confirm, and returns whether there were none. */
bool java_methods_judge(struct java_methods *methods, const struct hotspot_vm *vm,
                        const struct hearing *hearing);
/* For when classes prove to have been unloaded before the job's new methods were read. */
void java_methods_doubt_new(struct java_methods *methods, const struct hotspot_vm *vm);

/* Between jobs: forgets the methods that were last used before that time. */
void java_methods_prune(struct java_methods *methods, uint64_t before);
