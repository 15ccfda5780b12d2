"""What keeps each promise of docs/promises.md, how to take it out, and which test then fails."""
from dataclasses import dataclass

CRASHES = "system/test_crashes.py::"
CALLS = "system/test_failing_calls.py::"
SCAN = "guest/test_failing_daemon.py::test_every_case"
DISK = "system/test_disk_faults.py::"
READING = "system/test_reading.py::"
CLOCK = "guest/test_clock_steps.py::"
LIMITS = "system/test_host_limits.py::"
PROCESSES = "system/test_attribution.py::"
KILL = CRASHES + "test_kill_loses_only_the_last_flush_and_the_next_start_records_the_gap"
KILLS = CRASHES + "test_kills_during_rotation_retention_and_pinning[200]"
POWER = CRASHES + "test_a_power_cut_spares_all_that_was_synced"
FULL = DISK + "test_a_full_disk_and_then_space_again[1]"
REMOVED = DISK + "test_a_removed_directory_is_made_and_locked_again[.-1]"
STALLED = DISK + "test_a_stalled_disk[5-8000000]"
STRANGERS = "system/test_storage.py::test_retention_by_size_keeps_the_newest_and_no_stranger_goes"
DAMAGE = READING + "test_damage_is_named_and_the_other_files_still_read"
FLIPS = "unit/test_recording.c::a_flipped_bit_is_found_and_costs_at_most_one_segment"
SOAK = "system/test_soak.py::test_soak"


@dataclass
class Protection:
    name: str
    file: str
    code: str
    without: str
    test: str


PROTECTIONS = [
    # kill -9
    Protection("flush_on_a_timer", "daemon/drain/lane.c",
               "event_add(lane->timer, &interval) < 0", "!&interval", KILL),
    Protection("gap_since_the_last_run", "daemon/store/store.c",
               "store_add_loss(store, LOSS_PAUSE, &pause.timebase, pause.gap);", ";", KILL),
    Protection("adopt_open_files", "daemon/store/adoption.c",
               " && !text_equal(suffix, RECORDING_OPEN_SUFFIX)", "", KILL),
    Protection("number_files_onwards", "daemon/store/adoption.c",
               "MAX(*next_number, number + 1)", "1", KILLS),
    Protection("cut_off_a_torn_block", "daemon/store/adoption.c",
               "is_sealed ? index.size : last->end", "index.size", KILLS),
    Protection("name_a_pin_only_when_whole", "daemon/store/pins.c",
               '"%s" PARTIAL_SUFFIX, path', '"%s", path', KILLS),
    Protection("delete_half_made_pins", "daemon/store/pins.c", "        unlink(path);", ";", KILLS),

    # Failing allocations and I/O
    Protection("check_an_allocation", "lib/base/array.c", "if (!items)", "if (false)",
               SCAN),
    Protection("keep_memory_that_cannot_grow", "lib/base/array.c", "if (!items)",
               "if (!items && memset(address_of_items, 0, sizeof items) && !(*capacity = 0))",
               CALLS + "test_commands_that_read[None-allocation]"),
    Protection("say_what_failed", "client/main.c",
               'text_warn("%s", error.message[0] ? error.message : strerror(-result));', "",
               CALLS + "test_commands_that_read[None-io]"),
    Protection("notice_a_failed_write", "daemon/store/writer.c",
               "io_write_all(input->descriptor, blocks.data, blocks.size);",
               "0 * io_write_all(input->descriptor, blocks.data, blocks.size);",
               SCAN),
    Protection("count_the_gaps_of_dropped_blocks", "daemon/store/writer.c",
               "add_losses(input, input->drop_kind, part->losses);", "", SCAN),

    # Power cuts
    Protection("sync_on_a_timer", "daemon/store/writer.c",
               "fdatasync(input->descriptor) < 0", "false", POWER + "[1-dropped]"),
    Protection("sync_a_finished_file", "daemon/store/stored_file.c",
               "fdatasync(descriptor) < 0", "false", POWER + "[1-zeroed]"),
    Protection("sync_a_pin", "daemon/store/pins.c",
               "fdatasync(descriptor) < 0", "false", POWER + "[1-zeroed]"),
    Protection("sync_a_new_name", "daemon/store/writer.c",
               "root_sync_name(input->file->path) == 0", "true", POWER + "[1-dropped]"),
    Protection("check_what_a_power_cut_left", "daemon/store/adoption.c",
               "is_sealed ? SCAN_HEADERS : SCAN_PAYLOADS", "SCAN_HEADERS",
               CRASHES + "test_a_last_block_whose_header_alone_reached_the_disk_is_cut_off"),

    # A full, removed or stalled disk
    Protection("count_what_is_not_written", "daemon/store/writer.c",
               "store_add_loss(input->store, input->drop_kind, &input->timebase, gap);", "", FULL),
    Protection("resume_writing", "daemon/store/writer.c", "input->is_dropping = false;", "", FULL),
    Protection("notice_a_removed_file", "daemon/store/writer.c",
               "status.st_nlink == 0", "false", REMOVED),
    Protection("make_the_directory_again", "daemon/store/root.c",
               "lock_directory(root, error);", "0;", REMOVED),
    Protection("bound_the_queue", "daemon/store/writer.c",
               "queue_wait_for_room(queue, TIME_NEVER);", "", STALLED),
    Protection("drain_without_waiting", "daemon/drain/lane.c",
               "lane->drain.is_starved = !next;",
               "while (!next && !usleep(1000)) next = batch_pool_take(lane->pool, KEPT_FOR_CUTS);",
               STALLED),
    Protection("keep_the_floor", "daemon/store/retention.c", "is_in_floor ||", "",
               "system/test_disk_faults.py::test_a_file_that_reaches_into_the_floor_stays"),
    Protection("adopt_damaged_files", "daemon/store/adoption.c", "file->number == 0", "true",
               "system/test_store_restarts.py::"
               "test_a_file_that_cannot_be_opened_is_a_gap_and_is_never_deleted"),
    Protection("delete_only_own_recordings", "daemon/store/adoption.c",
               "result == -ENODATA && is_open", "result < 0", STRANGERS),

    # Cut files and flipped bits
    Protection("checksum_payloads", "lib/format/block.c",
               "XXH32(stored, header->stored_size, 0) == header->checksum", "true",
               READING + "test_a_bit_flipped_in_every_block"),
    Protection("checksum_headers", "lib/format/block.c",
               "cursor_u32(&in) != XXH32(data, CHECKED_SIZE, 0)", "false", FLIPS),
    Protection("find_the_next_block", "lib/format/recording.c",
               "++*offset;", "*offset = size;", FLIPS),
    Protection("notice_a_cut_between_blocks", "client/read/catalog.c",
               "!index->is_finished && !ends_in_damage", "false",
               READING + "test_a_file_that_is_cut[False]"),
    Protection("name_the_damage", "client/read/inputs.c",
               'text_warn("%s: %s", file->name, text);', "", DAMAGE),
    Protection("exit_with_status_3", "client/main.c", "invocation->is_incomplete", "false", DAMAGE),

    # Steps of the clock, and reboots
    Protection("order_by_elapsed_time", "client/read/merge.c", "next->entry->boot_offset",
               "next->entry->extent.start.wall_offset",
               CLOCK + "test_a_reboot_keeps_the_order_and_leaves_a_gap[1]"),
    Protection("expire_by_elapsed_time", "daemon/store/retention.c", "file->timebase.age_offset",
               "file->timebase.wall_offset - clock_wall_offset(0)",
               CLOCK + "test_steps_disturb_neither_order_nor_retention[1]"),
    Protection("relative_windows_in_elapsed_time", "daemon/store/file_selection.c",
               "= moment.is_relative", "= false", CLOCK +
               "test_a_relative_window_is_elapsed_time_and_an_absolute_one_is_what_the_clock_showed"
               "[1]"),
    Protection("cut_at_a_step", "daemon/events/host_monitor.c", "if (clock_stepped)", "if (false)",
               CLOCK + "test_each_sample_has_the_time_that_the_clock_showed[1]"),
    Protection("date_earlier_boots", "daemon/store/adoption.c", "    date_other_boots(files);", "",
               CLOCK + "test_an_earlier_boots_files_expire_by_the_wall_clock[1]"),

    # The host's limits
    Protection("raise_the_descriptor_limit", "daemon/events/event_set.c",
               "is_tight && host_raise_limit(RLIMIT_NOFILE)", "false",
               LIMITS + "test_a_low_soft_limit_on_descriptors_is_raised"),
    Protection("count_the_descriptors", "daemon/events/event_set.c",
               "needed <= host_limit(RLIMIT_NOFILE)", "true",
               LIMITS + "test_a_low_hard_limit_on_descriptors_gets_a_number_that_is_enough"),
    Protection("shrink_the_rings", "daemon/events/event_set.c", "set->ring_size > page", "false",
               LIMITS + "test_rings_shrink_to_fit_the_lock_limit"),
    Protection("lower_the_rate", "daemon/events/plan.c",
               "attributes_limit_rate(&planned->attributes, (uint64_t)limit)", "false",
               LIMITS + "test_a_rate_above_the_kernels_limit_is_lowered[page-faults]"),

    # Fork storms, many mappings and reused pids
    Protection("inherit_mappings", "lib/process/process_table.c",
               "address_space_share(parent->space)", "NULL", PROCESSES + "test_a_fork_storm"),
    Protection("drain_at_the_watermark", "daemon/drain/lane.c",
               "watched->readable && event_add(watched->readable, NULL) == 0", "true",
               PROCESSES + "test_a_process_with_60000_mappings"),
    Protection("hand_over_heavy_batches", "daemon/drain/pass.h",
               "!pass->drain->is_starved && batch_is_heavy(pass->drain->intake.batch)", "false",
               PROCESSES + "test_a_process_with_60000_mappings"),
    Protection("tell_a_pids_processes_apart", "lib/process/history.h",
               "return version->from > from ? version_at(version->older, version->from) : NULL;",
               "return NULL;", PROCESSES + "test_a_pid_that_is_used_again"),

    # Feedback
    Protection("filter_out_the_daemon", "daemon/events/plan.c",
               "attributes_is_fed_by_daemon(spec)", "false",
               "system/test_recording.py::test_the_daemon_does_not_feed_its_own_tracepoints"),

    # Many CPUs
    Protection("a_lane_for_every_eight_cpus", "daemon/events/event_set.c",
               "MIN((cpus + CPUS_PER_LANE - 1) / CPUS_PER_LANE, MAX_LANES)", "1",
               "guest/test_cpus.py::test_sixteen_cpus"),
    Protection("wake_all_lanes_once_a_cut", "daemon/drain/cuts.c", "if (has_more)", "if (true)",
               "unit/test_lane.c::work_grows_no_faster_than_the_cpus"),

    # A long run
    Protection("forget_ended_processes", "lib/segment/builder.c",
               "process_table_prune(builder->table, horizon(builder));", "",
               SOAK + "[10000]"),
    Protection("close_finished_files", "daemon/store/writer.c",
               "close_descriptor(&input->descriptor);", "", SOAK + "[100]"),
    # Too small for the soak to see in resident memory; LeakSanitizer does.
    Protection("free_what_a_fetch_held", "daemon/store/extract.c",
               "buffer_free(&extract->own);", "", CALLS + "test_the_daemon[allocation]"),

    # Limits and text
    Protection("bound_a_readers_memory", "client/read/budget.h", "budget->used > budget->limit",
               "false", "unit/test_reader.c::notes_cannot_outgrow_the_budget"),
    Protection("escape_text_for_terminals", "lib/base/escape.c",
               "style == ESCAPE_TERMINAL && moves_a_terminal(character)", "false",
               READING + "test_hostile_text_stays_text"),
]
