#include "daemon/config/settings.h"

#include <ctype.h>
#include <errno.h>
#include <ini.h>
#include <libgen.h>
#include <limits.h>

#include "daemon/config/keys.h"
#include "daemon/directory.h"
#include "lib/base/cleanup.h"
#include "lib/base/io.h"

#define BLANKS " \t"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.@"

static void setting_release(struct setting *setting)
{
    free(setting->name);
    free(setting->value);
    free(setting->origin);
    free(setting->directory);
}

void settings_release(struct settings *settings)
{
    ARRAY_FOR_EACH(section, &settings->sections) {
        ARRAY_FOR_EACH(setting, &section->settings)
            setting_release(setting);
        ARRAY_FREE(&section->settings);
        free(section->name);
        free(section->origin);
    }
    ARRAY_FREE(&settings->sections);
}

static int check_section_name(enum section_kind kind, const char *name, struct error *error)
{
    if (kind == SECTION_DAEMON)
        return *name ? error_set(error, -EINVAL, "[daemon] takes no name") : 0;
    if (!*name)
        return error_set(error, -EINVAL, "the section needs a name, as in [%s NAME]",
                         section_kind_names[kind]);
    const size_t limit = kind == SECTION_RECORDER ? CONFIG_MAX_NAME : CONFIG_MAX_TRIGGER_NAME;
    if (strlen(name) > limit)
        return error_set(error, -EINVAL, "the name is longer than %zu bytes", limit);
    if (kind == SECTION_TRIGGER)
        return 0;
    if (name[strspn(name, NAME_CHARACTERS)] || name[0] == '.' || name[0] == '-')
        return error_set(error, -EINVAL,
                         "'%s' cannot name a recorder's directory: use letters, digits and _-.@, "
                         "and begin with a letter or digit",
                         name);
    if (strcmp(name, PIN_DIRECTORY) == 0)
        return error_set(error, -EINVAL, "'%s' is where pins are kept: choose another name", name);
    return 0;
}

int settings_open_section(struct settings *settings, enum section_kind kind, const char *name,
                          const char *origin, struct section **opened, struct error *error)
{
    size_t of_kind = 0;
    ARRAY_FOR_EACH(section, &settings->sections) {
        of_kind += section->kind == kind;
        if (section->kind == kind && text_equal(section->name, name)) {
            *opened = section;
            return 0;
        }
    }
    const int result = check_section_name(kind, name, error);
    if (result < 0)
        return result;
    if (of_kind == CONFIG_MAX_SECTIONS)
        return error_set(error, -EINVAL, "there can be at most %d %ss", CONFIG_MAX_SECTIONS,
                         section_kind_names[kind]);
    if (!ARRAY_PUSH(&settings->sections, (struct section){.kind = kind}))
        return error_no_memory(error);
    struct section *section = *opened = &settings->sections.items[settings->sections.count - 1];
    section->name = strdup(name);
    section->origin = strdup(origin);
    return section->name && section->origin ? 0 : error_no_memory(error);
}

static void remove_settings(struct section *section, const struct setting *like)
{
    size_t kept = 0;
    ARRAY_FOR_EACH(setting, &section->settings) {
        if (setting->key == like->key &&
            (!like->key->is_prefix || text_equal(setting->name, like->name)))
            setting_release(setting);
        else
            section->settings.items[kept++] = *setting;
    }
    section->settings.count = kept;
}

int section_set(struct section *section, const char *name, const char *value, const char *origin,
                const char *directory, struct error *error)
{
    CLEANUP(setting_release)
    struct setting setting = {.name = strdup(name),
                              .value = strdup(value),
                              .origin = strdup(origin),
                              .directory = directory ? strdup(directory) : NULL};
    if (!setting.name || !setting.value || !setting.origin || (directory && !setting.directory))
        return error_no_memory(error);
    for (char *next = setting.name; *next; next++)
        *next = (char)tolower((unsigned char)*next);
    const int result = key_find(section->kind, setting.name, &setting.key, error);
    if (result < 0)
        return result;
    if (!*value || setting.key->takes_only_last)
        remove_settings(section, &setting);
    if (!*value)
        return 0;
    if (section->settings.count == CONFIG_MAX_SETTINGS)
        return error_set(error, -EINVAL, "a section takes at most %d lines", CONFIG_MAX_SETTINGS);
    if (!ARRAY_PUSH(&section->settings, setting))
        return error_no_memory(error);
    setting = (struct setting){0};
    return 0;
}

struct file_reader {
    struct settings *settings;
    const char *path;
    const char *directory;
    const char *next;
    int line;
    char origin[PATH_MAX + 16];
    struct section *section;
    int result;
    struct error *error;
};

static char *trim(char *text)
{
    text += strspn(text, BLANKS);
    for (char *end = text + strlen(text); end > text && strchr(BLANKS, end[-1]);)
        *--end = '\0';
    return text;
}

/* Changes the text, if one pair of quotes holds all of it. */
static char *unquote(char *text)
{
    char *closing = *text == '"' || *text == '\'' ? strchr(text + 1, *text) : NULL;
    if (!closing || closing[1])
        return text;
    *closing = '\0';
    return text + 1;
}

/* inih would also cut within a filter's quotes, and at a formula's #num_cpus. */
static void cut_comment(char *line)
{
    for (char *next = line; *next; next++) {
        const bool begins_word = next == line || strchr(BLANKS, next[-1]);
        if ((*next == '"' || *next == '\'') && (begins_word || next[-1] == '=')) {
            char *closing = next + 1;
            while (*closing && (*closing != *next || closing[-1] == '\\'))
                closing++;
            next = *closing ? closing : next;
        } else if (begins_word && strchr("#;", *next) &&
                   (next == line || strncmp(next, "#num_cpus", strlen("#num_cpus")) != 0)) {
            *next = '\0';
            return;
        }
    }
}

/* inih would cut a long section name, and would not report a section without keys. */
static int open_section(struct file_reader *reader, char *line)
{
    char *closing = line + strlen(line) - 1;
    if (*closing != ']')
        return error_set(reader->error, -EINVAL, "a section's line must end with ']'");
    *closing = '\0';
    char *kind = trim(line + 1);
    const size_t length = strcspn(kind, BLANKS);
    for (enum section_kind i = SECTION_DAEMON; i <= SECTION_TRIGGER; i++)
        if (strlen(section_kind_names[i]) == length &&
            strncasecmp(kind, section_kind_names[i], length) == 0)
            return settings_open_section(reader->settings, i, unquote(trim(kind + length)),
                                         reader->origin, &reader->section, reader->error);
    return error_set(reader->error, -EINVAL,
                     "unknown section [%.100s]: use [daemon], [recorder NAME] or [trigger NAME]",
                     kind);
}

static char *read_line(char *line, int capacity, void *context)
{
    struct file_reader *reader = context;
    if (reader->result < 0 || !*reader->next)
        return NULL;
    snprintf(reader->origin, sizeof reader->origin, "%s:%d", reader->path, ++reader->line);
    const char *start = reader->next + strspn(reader->next, BLANKS);
    const size_t length = strcspn(start, "\r\n");
    if (length >= (size_t)capacity) {
        reader->result =
            error_set(reader->error, -EINVAL, "the line is longer than %d bytes", CONFIG_MAX_LINE);
        return NULL;
    }
    memcpy(line, start, length);
    line[length] = '\0';
    reader->next = start + length + (start[length] == '\r');
    reader->next += *reader->next == '\n';

    /* Text that is pasted from a web page has these. */
    for (char *space = line; (space = strstr(space, NO_BREAK_SPACE));)
        memset(space, ' ', strlen(NO_BREAK_SPACE));
    cut_comment(line);
    if (*trim(line) == '[') {
        reader->result = open_section(reader, line);
        *line = '\0';
    }
    return line;
}

static int take_setting(void *context, const char *section, const char *name, const char *value)
{
    (void)section;
    struct file_reader *reader = context;
    CLEANUP(free_pointer) char *copy = strdup(value);
    if (!reader->section)
        reader->result = error_set(reader->error, -EINVAL,
                                   "'%.100s' is in no section: put [daemon], [recorder NAME] or "
                                   "[trigger NAME] above it",
                                   name);
    else if (!copy)
        reader->result = error_no_memory(reader->error);
    else
        reader->result = section_set(reader->section, name, unquote(copy), reader->origin,
                                     reader->directory, reader->error);
    return reader->result == 0;
}

int settings_parse(struct settings *settings, const char *path, struct bytes text,
                   struct error *error)
{
    if (memchr(text.data, '\0', text.size))
        return error_set(error, -EINVAL, "%s: it is UTF-16 or not text: save it as UTF-8", path);
    CLEANUP(free_pointer) char *path_copy = strdup(path);
    if (!path_copy)
        return error_no_memory(error);
    struct file_reader reader = {.settings = settings,
                                 .path = path,
                                 .directory = dirname(path_copy),
                                 .next = (const char *)text.data,
                                 .error = error};
    if (strncmp(reader.next, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        reader.next += strlen(BYTE_ORDER_MARK);

    ini_allow_multiline = false;
    ini_allow_inline_comments = false;
    ini_stop_on_first_error = true;
    ini_max_line = CONFIG_MAX_LINE + 1;
    if (ini_parse_stream(read_line, &reader, take_setting, &reader) != 0 && reader.result == 0)
        reader.result = error_set(error, -EINVAL, "expected 'key = value' or a [section]");
    return reader.result < 0 ? error_prefix(error, reader.result, "%s", reader.origin) : 0;
}

static int read_file(struct settings *settings, const char *path, struct error *error)
{
    CLEANUP(buffer_free) struct buffer text = {0};
    const int result = io_read_file(path, CONFIG_MAX_SIZE - settings->bytes_read, &text);
    if (result == -EFBIG)
        return error_set(error, result, "%s: the configuration is larger than %u MiB", path,
                         CONFIG_MAX_SIZE >> 20);
    if (result < 0)
        return error_set_errno(error, result, "cannot read the configuration %s", path);
    settings->bytes_read += text.size;
    return settings_parse(settings, path, buffer_bytes(&text), error);
}

int settings_read(struct settings *settings, const char *path, struct error *error)
{
    int result = read_file(settings, path, error);
    if (result < 0)
        return result;
    char folder[PATH_MAX + 8], file[sizeof folder + NAME_MAX + 1];
    const char *slash = strrchr(path, '/');
    snprintf(folder, sizeof folder, "%.*sconf.d", slash ? (int)(slash + 1 - path) : 0, path);
    CLEANUP(text_list_release) text_list names = {0};
    if ((result = directory_list(folder, "*.conf", &names)) < 0)
        return result == -ENOENT ? 0 : error_set_errno(error, result, "cannot list %s", folder);
    for (size_t i = 0; result == 0 && i < names.count; i++) {
        snprintf(file, sizeof file, "%s/%s", folder, names.items[i]);
        result = read_file(settings, file, error);
    }
    return result;
}
