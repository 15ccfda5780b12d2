#include "client/read/demangle.h"

#include <libiberty/demangle.h>
#include <setjmp.h>
#include <string.h>

#define MANGLED_MAX_SIZE 4096

typedef int demangler(const char *name, int options, demangle_callbackref append, void *context);

struct output {
    char *text;
    size_t size;
    jmp_buf too_long;
};

/* A short name can expand exponentially, and a jump is the only way to stop libiberty. */
static void append(const char *piece, size_t size, void *context)
{
    struct output *output = context;
    if (size >= DEMANGLED_MAX_SIZE - output->size)
        longjmp(output->too_long, 1);
    memcpy(output->text + output->size, piece, size);
    output->size += size;
    output->text[output->size] = '\0';
}

static bool try_language(demangler *language, const char *name, const char *suffix, char *text)
{
    struct output output = {.size = 0};
    output.text = text;
    if (setjmp(output.too_long))
        return false;
    if (!language(name, DMGL_NO_OPTS, append, &output))
        return false;
    append(suffix, strlen(suffix), &output);
    return output.size > 0;
}

bool demangle(const char *name, char demangled[DEMANGLED_MAX_SIZE])
{
    char bare[MANGLED_MAX_SIZE];
    const size_t length = strcspn(name, "@"); /* as in "@plt" */
    if (name[0] != '_' || (name[1] != 'Z' && name[1] != 'R') || length >= sizeof bare)
        return false;
    memcpy(bare, name, length);
    bare[length] = '\0';
    /* Rust's older names are valid C++ too, so it goes first. */
    return try_language(rust_demangle_callback, bare, name + length, demangled) ||
           try_language(cplus_demangle_v3_callback, bare, name + length, demangled);
}
