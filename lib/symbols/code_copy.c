#include "lib/symbols/code_copy.h"

#include <errno.h>
#include <gelf.h>

#include "lib/base/cursor.h"

/* The reply is pieces of code up to an empty one, each with its offset after it; then functions. */
static void put_code(Elf *elf, uint64_t limit, struct buffer *reply)
{
    size_t file_size = 0;
    size_t count = 0;
    const char *const contents = elf_rawfile(elf, &file_size);
    elf_getphdrnum(elf, &count);
    for (int i = 0; contents && (size_t)i < count; i++) {
        GElf_Phdr header;
        if (!gelf_getphdr(elf, i, &header) || header.p_type != PT_LOAD ||
            !(header.p_flags & PF_X) || header.p_offset > file_size)
            continue;
        const uint64_t size = MIN(MIN(header.p_filesz, file_size - header.p_offset), limit);
        limit -= size;
        for (uint64_t done = 0; done < size; done += NOTE_MAX_BYTES) {
            buffer_put_sized(reply, contents + header.p_offset + done,
                             (size_t)MIN(size - done, NOTE_MAX_BYTES));
            buffer_put_varint(reply, header.p_offset + done);
        }
    }
    buffer_put_varint(reply, 0);
}

int code_copy_answer(const struct elf_file *file, const struct elf_file *debug, uint64_t limit,
                     struct buffer *reply)
{
    put_code(elf_file_handle(file), limit, reply);
    elf_function_table functions = {0};
    const int result = elf_function_table_load(&functions, file, debug);
    const size_t end = reply->size + (size_t)limit / 2;
    ARRAY_FOR_EACH(function, &functions) {
        if (reply->size > end)
            break;
        if (!*function->name)
            continue;
        char name[ELF_MAX_NAME + 1];
        elf_function_name(function, name);
        buffer_put_varint(reply, function->offset);
        buffer_put_varint(reply, function->size);
        buffer_put(reply, name, strlen(name) + 1);
    }
    ARRAY_FREE(&functions);
    return result;
}

void code_copy_visit(struct bytes reply, uint32_t module,
                     void (*visit)(void *context, const struct note *note), void *context)
{
    struct cursor in = cursor_over(reply.data, reply.size);
    for (struct cursor code; (code = cursor_sized(&in)).left > 0;) {
        const struct code_note note = {module, cursor_varint(&in), {code.next, code.left}};
        if (in.failed || code.left > NOTE_MAX_BYTES)
            return;
        visit(context, &(struct note){.type = NOTE_CODE, .code = note});
    }
    while (in.left > 0) {
        struct symbol_note note = {.module = module, .offset = cursor_varint(&in)};
        note.size = cursor_varint(&in);
        note.name = cursor_string(&in);
        if (!in.failed && note.size > 0 && note.size <= UINT64_MAX - note.offset)
            visit(context, &(struct note){.type = NOTE_SYMBOL, .symbol = note});
    }
}
