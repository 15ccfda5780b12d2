#include "client/read/demangle.h"

#include <libiberty/demangle.h>
#include <setjmp.h>
#include <string.h>

#include "lib/base/array.h"

#define MANGLED_MAX_SIZE 4096
#define HEX_DIGITS "0123456789abcdef"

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

/* Takes one of the escapes with which Rust fitted punctuation into C++'s names. */
static bool take_escape(const char **text, const char *end, demangle_callbackref put, void *context)
{
    static const char *const escapes[] = {"..::",  "$SP$@", "$BP$*", "$RF$&", "$LT$<",
                                          "$GT$>", "$LP$(", "$RP$)", "$C$,"};
    for (size_t i = 0; i < COUNT_OF(escapes); i++) {
        const size_t meaning = i == 0 ? 2 : 1, size = strlen(escapes[i]) - meaning;
        if (size <= (size_t)(end - *text) && memcmp(*text, escapes[i], size) == 0) {
            put(escapes[i] + size, meaning, context);
            *text += size;
            return true;
        }
    }
    const size_t digits = strncmp(*text, "$u", 2) == 0 ? strspn(*text + 2, HEX_DIGITS) : 0;
    const unsigned long point = digits > 0 ? strtoul(*text + 2, NULL, 16) : 0;
    if (point < ' ' || point > 0x10ffff || *text + 2 + digits >= end || (*text)[2 + digits] != '$')
        return false;
    const size_t more = (size_t)(point > 0x7f) + (point > 0x7ff) + (point > 0xffff);
    char utf8[4] = {(char)((more ? 0xff80U >> more : 0) | point >> 6 * more)};
    for (size_t i = 1; i <= more; i++)
        utf8[i] = (char)(0x80 | (point >> 6 * (more - i) & 0x3f));
    put(utf8, more + 1, context);
    *text += digits + 3;
    return true;
}

/*
 * Rust's legacy names are C++'s, with escapes and a last part that is a hash. libiberty leaves
 * letters outside ASCII escaped, and gives up on a name whose hash is missing or looks too regular.
 */
static int demangle_legacy_rust(const char *name, int options, demangle_callbackref put,
                                void *context)
{
    (void)options;
    if (strncmp(name, "_ZN", 3) != 0)
        return false;
    bool is_rust = false;
    const char *next = name + 3;
    for (bool is_first = true; *next >= '1' && *next <= '9'; is_first = false) {
        char *part;
        const size_t size = strtoul(next, &part, 10);
        if (size > strlen(part))
            return false;
        next = part + size;
        if (!is_first && size == 17 && *part == 'h' && strspn(part + 1, HEX_DIGITS) == 16 &&
            *next == 'E') {
            is_rust = true;
            break;
        }
        put("::", is_first ? 0 : 2, context);
        for (const char *at = part + (strncmp(part, "_$", 2) == 0); at < next;)
            if (take_escape(&at, next, put, context))
                is_rust = true;
            else
                put(at++, 1, context);
    }
    return is_rust && next[0] == 'E' && (next[1] == '\0' || next[1] == '.');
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
    return try_language(name[1] == 'R' ? rust_demangle_callback : demangle_legacy_rust, bare,
                        name + length, demangled) ||
           try_language(cplus_demangle_v3_callback, bare, name + length, demangled);
}
