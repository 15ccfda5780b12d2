#include "lib/process/script.h"

#include "lib/base/array.h"

struct interpreter {
    const char *names;        /* between spaces; a version may follow each */
    const char *flags;        /* letters after which the script still follows */
    const char *valued;       /* likewise, and they take a value */
    const char *long_options; /* likewise, between spaces; any value follows an '=' */
};

static const struct interpreter interpreters[] = {
    {" sh bash dash ash ksh mksh zsh ", "abCefhilmnpruvxBEHPT", "oO",
     " login noprofile norc posix verbose "},
    {" python pypy ", "bBdEiIOPqRsSuvx", "WX", ""},
    {" perl ", "fstTUwWX", "IM", ""},
    {" ruby ", "dw", "Ir", " jit yjit "},
    {" node nodejs ", "", "r",
     " enable-source-maps expose-gc inspect max-old-space-size max-semi-space-size no-warnings "
     "perf-basic-prof perf-basic-prof-only-functions interpreted-frames-native-stack "},
    {" php ", "fnq", "cd", ""},
    {" lua luajit tclsh Rscript ", "", "", ""},
};

static bool lists(const char *words, const char *word, size_t length)
{
    for (const char *at = words; length > 0 && (at = strchr(at, ' ')); at++)
        if (strncmp(at + 1, word, length) == 0 && at[1 + length] == ' ')
            return true;
    return false;
}

static const struct interpreter *find_interpreter(const char *program)
{
    const char *slash = strrchr(program, '/'), *name = slash ? slash + 1 : program;
    const size_t length = strcspn(name, "0123456789. ");
    if (name[length + strspn(name + length, "0123456789.")] != '\0')
        return NULL;
    for (size_t i = 0; i < COUNT_OF(interpreters); i++)
        if (lists(interpreters[i].names, name, length))
            return &interpreters[i];
    return NULL;
}

bool script_is_interpreter(const char *program)
{
    return find_interpreter(program) != NULL;
}

/* NULL at the end, or if the argument was cut. */
static const char *take_argument(struct bytes *arguments)
{
    const uint8_t *end = arguments->size ? memchr(arguments->data, 0, arguments->size) : NULL;
    if (!end)
        return NULL;
    const char *argument = (const char *)arguments->data;
    *arguments = (struct bytes){end + 1, arguments->size - (size_t)(end + 1 - arguments->data)};
    return argument;
}

/* Takes its value too. False unless a script can still follow. */
static bool skip_option(const struct interpreter *interpreter, const char *option,
                        struct bytes *arguments)
{
    if (option[1] == '-')
        return lists(interpreter->long_options, option + 2, strcspn(option + 2, "= "));
    const char *rest = option + 1 + strspn(option + 1, interpreter->flags);
    if (*rest == '\0')
        return option[1] != '\0';
    return strchr(interpreter->valued, *rest) && (rest[1] || take_argument(arguments));
}

const char *script_find(struct bytes arguments)
{
    const char *argument = take_argument(&arguments);
    const struct interpreter *interpreter = argument ? find_interpreter(argument) : NULL;
    if (!interpreter)
        return NULL;
    while ((argument = take_argument(&arguments)) && (*argument == '-' || *argument == '+')) {
        if (strcmp(argument, "--") == 0) {
            argument = take_argument(&arguments);
            break;
        }
        if (!skip_option(interpreter, argument, &arguments))
            return NULL;
    }
    return argument && *argument && *argument != '-' ? argument : NULL;
}

void arguments_join(struct bytes arguments, char *text, size_t capacity)
{
    size_t size = MIN(arguments.size, capacity - 1);
    while (size > 0 && arguments.data[size - 1] == '\0')
        size--;
    for (size_t i = 0; i < size; i++)
        text[i] = (char)(arguments.data[i] ? arguments.data[i] : ' ');
    text[size] = '\0';
}
