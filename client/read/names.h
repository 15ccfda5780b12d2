/* Keeps one copy of each text, function and process until the reader is freed. Start zeroed. */
#pragma once

#include "client/read/sample.h"
#include "lib/base/dictionary.h"
#include "lib/elf/source_chain.h"

struct names {
    struct dictionary texts;
    struct dictionary mangled;
    ARRAY(const char *) demangled; /* for each of `mangled` */
    ARRAY(struct function *) functions;
    struct map function_by_name;
    struct dictionary process_keys;
    ARRAY(struct process_info *) processes; /* for each of `process_keys` */
    struct dictionary line_keys;
    ARRAY(struct code_lines *) lines; /* for each of `line_keys` */
    bool hides_inlined;               /* leaves inlined calls out of them */
};

void names_release(struct names *names);
uint64_t names_weight(const struct names *names);

/* Each gives NULL only without memory. */
const char *names_text(struct names *names, const char *text);
const struct function *names_function(struct names *names, const char *raw_name, const char *dso,
                                      bool in_kernel);
/* `module` is its runtime's. Where `file` is a path, that is its `dso`, since names repeat. */
const struct function *names_runtime_function(struct names *names, const char *name,
                                              const char *file, const char *module);
/* The function without a name that begins at the offset, in the file of `file_rest`. */
const struct function *names_unnamed_function(struct names *names, const struct function *file_rest,
                                              uint64_t offset);
/* The chain must not be empty. */
const struct code_lines *names_lines(struct names *names, const struct source_chain *chain,
                                     uint64_t monitors, const char *dso, bool is_of_runtime);
const struct process_info *names_process(struct names *names, const struct module_note *executable,
                                         const struct process_note *note, const char *remark);

#define BUILD_ID_TEXT_SIZE 129

void names_format_build_id(struct bytes build_id, char text[BUILD_ID_TEXT_SIZE]);

/* What follows the last slash; the whole of "[vdso]" or "//anon". */
const char *names_short_path(const char *path);
