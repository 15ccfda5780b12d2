#define UNIT_SUITE "format_shape"

#include <errno.h>

#include "client/import/format_shape.h"
#include "lib/base/array.h"
#include "tests/unit/unit.h"

UNIT_TEST(only_fields_as_kernels_write_them_reach_the_library)
{
    static const struct {
        const char *field;
        int result;
    } cases[] = {
        {"unsigned long args[6];\toffset:8;\tsize:48;\tsigned:0;", 0},
        {"__data_loc char[] name;\toffset:8;\tsize:4;\tsigned:1;", 0},
        {"const char *const * argv;\toffset:8;\tsize:8;", 0},
        {"const char __attribute__((user)) * buf;\toffset:8;\tsize:8;\tsigned:0;", 0},
        {"__u8 saddr[sizeof(struct sockaddr_in6)];\toffset:8;\tsize:28;\tsigned:0;", 0},
        {"u8 rest[];\toffset:8;\tsize:0;\tsigned:0;", 0},
        {"int \"x;\toffset:8;\tsize:4;\tsigned:1;", -EINVAL},
        {"int x;\toffset:8;\tsize:99999999999;\tsigned:1;", -EINVAL},
        {"int x[;\toffset:8;\tsize:4;\tsigned:1;", -EINVAL},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer text = {0};
        buffer_printf(&text,
                      "name: a\nID: 1\nformat:\n\tfield:int common_pid;\toffset:4;\tsize:4;\n\n"
                      "\tfield:%s\n\nprint fmt: \"\"\n",
                      cases[i].field);
        ck_assert_msg(format_shape_check(buffer_bytes(&text)) == cases[i].result, "%s",
                      cases[i].field);
        buffer_free(&text);
    }
}
