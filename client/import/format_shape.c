#include "client/import/format_shape.h"

#include <errno.h>
#include <regex.h>

#include "lib/base/cleanup.h"

#define WORD "[A-Za-z_][A-Za-z0-9_]*"
#define NUMBER "[0-9]{1,5}"
#define TYPE WORD "([ *]+(" WORD "|__attribute__\\(\\([a-z_]+\\)\\)))*[ *]*(\\[])?"
#define LENGTH "(\\[([A-Za-z0-9_(][A-Za-z0-9_() +*/-]*)?])?"
#define FIELD                                                                                      \
    "\tfield:" TYPE " " WORD LENGTH ";\toffset:" NUMBER ";\tsize:" NUMBER ";(\tsigned:[01];)?\n"
#define FORMAT                                                                                     \
    "^name: [A-Za-z0-9_-]+\nID: " NUMBER "\nformat:\n(" FIELD ")+\n(" FIELD ")*\nprint fmt:"

int format_shape_check(struct bytes format)
{
    CLEANUP(free_pointer) char *text = strndup((const char *)format.data, format.size);
    regex_t shape;
    if (!text || regcomp(&shape, FORMAT, REG_EXTENDED | REG_NOSUB) != 0)
        return -ENOMEM;
    const int result = regexec(&shape, text, 0, NULL, 0);
    regfree(&shape);
    return result == 0 ? 0 : -EINVAL;
}
