/*
 * What the walker in the kernel (daemon/bpf/python.bpf.h) shares with the rest: the description of
 * an interpreter that it is given, and the record of a thread's frames that it writes.
 */
#pragma once

#include <linux/types.h>

#define PYTHON_MAX_FAMILIES 16384
#define PYTHON_MAX_FRAMES 512
#define PYTHON_MAX_TEXT 1024   /* bytes of a function's or a file's name; a longer one is unknown */
#define PYTHON_MAX_TABLE 12288 /* bytes of a line table; the rest of a longer one is left out */

/* The offsets of members in CPython's structures. Those that a version lacks are 0. */
struct python_layout {
    __u16 minor; /* of the version, 3.MINOR */

    __u16 runtime_interpreters;
    __u16 runtime_gil; /* until 3.11: the GIL itself */
    __u16 interpreter_next;
    __u16 interpreter_threads;
    __u16 interpreter_gil; /* from 3.12: a pointer to it */

    __u16 thread_id;    /* its pthread_t */
    __u16 thread_frame; /* the innermost frame; in 3.11 and 3.12, a _PyCFrame that points to it */
    __u16 cframe_frame;

    __u16 frame_size; /* as far as the members below reach */
    __u16 frame_previous;
    __u16 frame_code;
    __u16 frame_instruction; /* an index until 3.10, and then a pointer */
    __u16 frame_owner;

    __u16 code_name;
    __u16 code_file;
    __u16 code_table; /* the last of these four */
    __u16 code_first_line;
    __u16 code_instructions;

    __u16 ascii_text; /* where a string's characters begin */
    __u16 other_text;
};

/* The addresses are those of one process; or, for a file, distances from the evaluator. */
struct python_interpreter {
    __u64 evaluator; /* _PyEval_EvalFrameDefault, the function that runs Python's code */
    __u64 runtime;
    __u64 code_type;
    __u64 text_type;
    __u64 bytes_type;
    struct python_layout layout;
};

/*
 * Where the kernel put a program and its stack at exec. A fork inherits them, so they stand for a
 * process and all the workers that it forks, in whatever PID namespace.
 */
struct python_family {
    __u64 start_code;
    __u64 end_code;
    __u64 start_stack;
};

/* Entries follow it, innermost first and without padding. */
struct python_record {
    __u64 sp; /* the thread's, by which the record is known to belong to a sample */
    __u64 evaluator;
    __u32 size; /* with the entries */
    __u16 minor;
    __u16 is_whole; /* the last frame is the thread's first */
};

enum python_entry_flag {
    /* No frame, but the end of those that one call of the evaluator runs. Only from 3.11. */
    PYTHON_BOUNDARY = 1,
    PYTHON_SAME_CODE = 2, /* as the last frame: only `instruction` is set */
    PYTHON_SAME_FILE = 4,
    PYTHON_HAS_TABLE = 8, /* without it, an earlier entry with this key had the line table */
    PYTHON_TABLE_IS_CUT = 16,
};

/* The function's name, the file's name and the line table follow it. */
struct python_entry {
    __u64 key; /* of the code; for a boundary, an address in the evaluator's frame on the stack */
    __s32 instruction; /* in bytes; below 0 before the first */
    __s32 first_line;
    __u16 name_size;
    __u16 file_size;
    __u16 table_size;
    __u8 widths; /* of a character in bytes: the name's, plus 16 times the file's */
    __u8 flags;
};
