/* Numbers, switches and texts: how each is read, and printed so that it reads the same again. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <sys/un.h>

#include "daemon/config/keys.h"
#include "daemon/config/values.h"
#include "lib/base/cleanup.h"
#include "lib/base/clock.h"

struct scale {
    uint64_t factor;
    const char *suffix;
};

static struct quantity spell(uint64_t value, const struct scale *scale)
{
    struct quantity spelled = {"unlimited"};
    while (value % scale->factor != 0)
        scale++;
    if (value != CONFIG_UNLIMITED)
        snprintf(spelled.text, sizeof spelled.text, "%" PRIu64 "%s", value / scale->factor,
                 value ? scale->suffix : "");
    return spelled;
}

static struct quantity spell_size(uint64_t bytes)
{
    static const struct scale scales[] = {{GIB, "G"}, {MIB, "M"}, {KIB, "K"}, {1, ""}};
    return spell(bytes, scales);
}

struct quantity value_spell_duration(uint64_t duration)
{
    static const struct scale scales[] = {{DAY, "d"},    {HOUR, "h"},         {MINUTE, "min"},
                                          {SECOND, "s"}, {MILLISECOND, "ms"}, {MICROSECOND, "us"},
                                          {1, "ns"}};
    return spell(duration, scales);
}

void value_print_line(const char *key, const char *text, FILE *out)
{
    const size_t length = strlen(text);
    const bool needs_quotes = strspn(text, " \t#;") || strstr(text, " #") || strstr(text, " ;") ||
                              (length && strchr(" \t", text[length - 1]));
    const char *quote = !needs_quotes || strpbrk(text, "\"'") ? "" : "\"";
    fprintf(out, "%s = %s%s%s\n", key, quote, text, quote);
}

static bool is_one_of(const char *text, const char *const *words)
{
    while (*words && strcasecmp(text, *words) != 0)
        words++;
    return *words;
}

static bool means_no_limit(const char *text)
{
    return is_one_of(
        text, (const char *const[]){"unlimited", "infinity", "never", "none", "off", "no", NULL});
}

static int parse_in_range(const struct assignment *assignment,
                          int (*parse)(const char *, uint64_t *, struct error *),
                          struct quantity (*spell_value)(uint64_t))
{
    const struct key *key = assignment->setting->key;
    uint64_t value = CONFIG_UNLIMITED;
    const bool may_be_unlimited = key->maximum == CONFIG_UNLIMITED;
    if (!(may_be_unlimited && means_no_limit(assignment->text)) &&
        parse(assignment->text, &value, assignment->error) < 0)
        return -EINVAL;
    if (value < key->minimum)
        return error_set(assignment->error, -EINVAL, "it must be at least %s%s",
                         spell_value(key->minimum).text,
                         may_be_unlimited ? ", or 'unlimited'" : "");
    if (key->maximum && value > key->maximum)
        return error_set(assignment->error, -EINVAL, "it must be at most %s",
                         spell_value(key->maximum).text);
    *(uint64_t *)assignment->field = value;
    return 0;
}

static int parse_size(const struct assignment *assignment)
{
    return parse_in_range(assignment, quantity_parse_size, spell_size);
}

static void print_size(const struct key *key, const void *field, FILE *out)
{
    value_print_line(key->name, spell_size(*(const uint64_t *)field).text, out);
}

const struct value_type value_size = {parse_size, print_size};

static int parse_ring_size(const struct assignment *assignment)
{
    const int result = parse_size(assignment);
    uint64_t *size = assignment->field, rounded = (uint64_t)sysconf(_SC_PAGESIZE);
    while (rounded < *size)
        rounded *= 2;
    if (result == 0 && rounded != *size &&
        !text_list_add(assignment->warnings, "%s: %s is rounded up to %s, a power of two of pages",
                       assignment->setting->origin, assignment->setting->key->name,
                       spell_size(rounded).text))
        return error_no_memory(assignment->error);
    *size = rounded;
    return result;
}

const struct value_type value_ring_size = {parse_ring_size, print_size};

static int parse_free_space(const struct assignment *assignment)
{
    const bool is_automatic = strcasecmp(assignment->text, "auto") == 0;
    *(uint64_t *)assignment->field = is_automatic ? KEEP_FREE_AUTOMATIC : 0;
    return is_automatic || means_no_limit(assignment->text) ? 0 : parse_size(assignment);
}

static void print_free_space(const struct key *key, const void *field, FILE *out)
{
    if (*(const uint64_t *)field == KEEP_FREE_AUTOMATIC)
        value_print_line(key->name, "auto", out);
    else
        print_size(key, field, out);
}

const struct value_type value_free_space = {parse_free_space, print_free_space};

static int parse_duration(const struct assignment *assignment)
{
    return parse_in_range(assignment, quantity_parse_duration, value_spell_duration);
}

static void print_duration(const struct key *key, const void *field, FILE *out)
{
    value_print_line(key->name, value_spell_duration(*(const uint64_t *)field).text, out);
}

const struct value_type value_duration = {parse_duration, print_duration};

/* Returns the length of "50k/cpu" without its "/cpu", around whose slash there may be spaces. */
static size_t strip_per_cpu(const char *text)
{
    const char *slash = strchr(text, '/');
    if (!slash || strcasecmp(slash + 1 + strspn(slash + 1, " \t"), "cpu") != 0)
        return strlen(text);
    while (slash > text && isblank((unsigned char)slash[-1]))
        slash--;
    return (size_t)(slash - text);
}

static int parse_rate(const struct assignment *assignment)
{
    struct recorder_config *recorder = assignment->section;
    const size_t length = strip_per_cpu(assignment->text);
    CLEANUP(free_pointer) char *count = strndup(assignment->text, length);
    if (!count)
        return error_no_memory(assignment->error);
    if (strchr(count, '/'))
        return error_set(assignment->error, -EINVAL,
                         "'%.100s' is not a rate: write samples a second as 200k, or as 50k/cpu",
                         assignment->text);
    recorder->max_rate = 0;
    recorder->max_rate_is_per_cpu = assignment->text[length] != '\0';
    return means_no_limit(count)
               ? 0
               : quantity_parse_count(count, &recorder->max_rate, assignment->error);
}

static void print_rate(const struct key *key, const void *field, FILE *out)
{
    static const struct scale scales[] = {{1000000, "M"}, {1000, "k"}, {1, ""}};
    const struct recorder_config *recorder = (const void *)((const char *)field - key->offset);
    const uint64_t rate = recorder->max_rate;
    fprintf(out, "%s = %s%s\n", key->name, spell(rate ? rate : CONFIG_UNLIMITED, scales).text,
            rate && recorder->max_rate_is_per_cpu ? "/cpu" : "");
}

const struct value_type value_rate = {parse_rate, print_rate};

static int parse_switch(const struct assignment *assignment)
{
    const char *text = assignment->text;
    const bool is_on = is_one_of(text, (const char *const[]){"yes", "on", "true", "1", NULL});
    if (!is_on && !is_one_of(text, (const char *const[]){"no", "off", "false", "0", NULL}))
        return error_set(assignment->error, -EINVAL, "'%s' is not yes, no, on or off", text);
    *(bool *)assignment->field = is_on;
    return 0;
}

static void print_switch(const struct key *key, const void *field, FILE *out)
{
    value_print_line(key->name, *(const bool *)field ? "yes" : "no", out);
}

const struct value_type value_switch = {parse_switch, print_switch};

static int parse_pack(const struct assignment *assignment)
{
    const bool is_auto = strcasecmp(assignment->text, "auto") == 0;
    bool is_on = false;
    struct assignment as_switch = *assignment;
    as_switch.field = &is_on;
    if (!is_auto && parse_switch(&as_switch) < 0)
        return error_set(assignment->error, -EINVAL, "'%s' is not auto, yes or no",
                         assignment->text);
    *(enum pack_choice *)assignment->field = is_auto ? PACK_AUTO : is_on ? PACK_YES : PACK_NO;
    return 0;
}

static void print_pack(const struct key *key, const void *field, FILE *out)
{
    static const char *const words[] = {[PACK_AUTO] = "auto", [PACK_YES] = "yes", [PACK_NO] = "no"};
    value_print_line(key->name, words[*(const enum pack_choice *)field], out);
}

const struct value_type value_pack = {parse_pack, print_pack};

static int parse_mode(const struct assignment *assignment)
{
    const bool is_flight = strcasecmp(assignment->text, "flight") == 0;
    if (!is_flight && strcasecmp(assignment->text, "continuous") != 0)
        return error_set(assignment->error, -EINVAL, "'%s' is not continuous or flight",
                         assignment->text);
    *(enum store_mode *)assignment->field = is_flight ? MODE_FLIGHT : MODE_CONTINUOUS;
    return 0;
}

static void print_mode(const struct key *key, const void *field, FILE *out)
{
    const bool is_flight = *(const enum store_mode *)field == MODE_FLIGHT;
    value_print_line(key->name, is_flight ? "flight" : "continuous", out);
}

const struct value_type value_mode = {parse_mode, print_mode};

int value_replace_text(char **field, const char *text, struct error *error)
{
    free(*field);
    return (*field = strdup(text)) ? 0 : error_no_memory(error);
}

static int parse_text(const struct assignment *assignment)
{
    return value_replace_text(assignment->field, assignment->text, assignment->error);
}

void value_print_text(const struct key *key, const void *field, FILE *out)
{
    if (*(char *const *)field)
        value_print_line(key->name, *(char *const *)field, out);
}

const struct value_type value_text = {parse_text, value_print_text};

static int parse_socket(const struct assignment *assignment)
{
    const size_t limit = sizeof((struct sockaddr_un){0}.sun_path) - 1;
    if (strlen(assignment->text) > limit)
        return error_set(assignment->error, -EINVAL,
                         "a socket's path has at most %zu bytes: choose a shorter one", limit);
    return parse_text(assignment);
}

const struct value_type value_socket = {parse_socket, value_print_text};

static int parse_line(const struct assignment *assignment)
{
    return text_list_add(assignment->field, "%s", assignment->text)
               ? 0
               : error_no_memory(assignment->error);
}

void value_print_lines(const struct key *key, const void *field, FILE *out)
{
    ARRAY_FOR_EACH(text, (const text_list *)field)
        value_print_line(key->name, *text, out);
}

const struct value_type value_lines = {parse_line, value_print_lines};

static int parse_words(const struct assignment *assignment)
{
    return text_list_add_words(assignment->field, assignment->text, ", \t")
               ? 0
               : error_no_memory(assignment->error);
}

const struct value_type value_words = {parse_words, value_print_lines};
