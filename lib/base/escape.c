#include "lib/base/escape.h"

/* The length of the valid UTF-8 character at the start of `text`, or 0. */
static size_t decode_character(struct bytes text, uint32_t *character)
{
    static const uint32_t least_of_length[] = {0, 0, 0x80, 0x800, 0x10000};
    const uint8_t lead = text.data[0];
    *character = lead;
    if (lead < 0x80)
        return 1;
    const size_t length = lead >= 0xf8   ? 0
                          : lead >= 0xf0 ? 4
                          : lead >= 0xe0 ? 3
                          : lead >= 0xc0 ? 2
                                         : 0;
    if (length == 0 || length > text.size)
        return 0;
    *character = lead & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text.data[i] & 0xc0) != 0x80)
            return 0;
        *character = *character << 6 | (text.data[i] & 0x3fU);
    }
    const bool is_surrogate = *character >= 0xd800 && *character <= 0xdfff;
    return *character < least_of_length[length] || *character > 0x10ffff || is_surrogate ? 0
                                                                                         : length;
}

static bool moves_a_terminal(uint32_t character)
{
    return character < 0x20 || (character >= 0x7f && character <= 0x9f) ||
           (character >= 0x2028 && character <= 0x202e) ||
           (character >= 0x2066 && character <= 0x2069);
}

void escape_bytes(struct buffer *out, struct bytes text, enum escape_style style)
{
    const bool is_json = style == ESCAPE_JSON;
    if (is_json)
        buffer_put_byte(out, '"');
    while (text.size > 0) {
        uint32_t character;
        size_t length = decode_character(text, &character);
        if (length == 0 || (style == ESCAPE_TERMINAL && moves_a_terminal(character))) {
            buffer_printf(out, is_json ? "\\\\x%02x" : "\\x%02x", text.data[0]);
            length = 1;
        } else if (is_json && (character == '"' || character == '\\')) {
            buffer_put_byte(out, '\\');
            buffer_put_byte(out, text.data[0]);
        } else if (is_json && (character == '<' || moves_a_terminal(character))) {
            buffer_printf(out, "\\u%04x", character);
        } else if (length == 1) {
            buffer_put_byte(out, text.data[0]);
        } else {
            buffer_put(out, text.data, length);
        }
        text = (struct bytes){text.data + length, text.size - length};
    }
    if (is_json)
        buffer_put_byte(out, '"');
    if (buffer_reserve(out, 1))
        out->data[out->size] = '\0';
}

void escape_text(struct buffer *out, const char *text, enum escape_style style)
{
    escape_bytes(out, (struct bytes){(const uint8_t *)text, strlen(text)}, style);
}

size_t escape_print(FILE *out, const char *text)
{
    size_t characters = 0;
    struct bytes rest = {(const uint8_t *)text, strlen(text)};
    while (rest.size > 0) {
        uint32_t character;
        const size_t length = decode_character(rest, &character);
        if (length > 0 && !moves_a_terminal(character)) {
            rest = (struct bytes){rest.data + length, rest.size - length};
            characters++;
            continue;
        }
        fwrite(text, 1, (size_t)((const char *)rest.data - text), out);
        fprintf(out, "\\x%02x", rest.data[0]);
        characters += strlen("\\xNN");
        rest = (struct bytes){rest.data + 1, rest.size - 1};
        text = (const char *)rest.data;
    }
    fputs(text, out);
    return characters;
}
