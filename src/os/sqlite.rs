//! Process-wide SQLite configuration.

use std::ffi::{c_int, c_void};

use rusqlite::ffi;

/// Configures SQLite to allocate memory on demand. By default SQLite initializes about 130 KiB at startup, mostly
/// unused in a short run. Call before spawning a thread or opening a database.
pub fn disable_preallocation() {
    const NONE: c_int = 0;
    // SAFETY: each option is passed its documented arguments, and no other thread is using SQLite. After SQLite is
    // initialized, the calls only return an error.
    unsafe {
        ffi::sqlite3_config(ffi::SQLITE_CONFIG_PAGECACHE, std::ptr::null_mut::<c_void>(), NONE, NONE);
        ffi::sqlite3_config(ffi::SQLITE_CONFIG_LOOKASIDE, NONE, NONE);
        ffi::sqlite3_config(ffi::SQLITE_CONFIG_MEMSTATUS, NONE);
    }
}
