//! Local time formatting without jiff, whose enumeration of the time zone database takes 20% of a short run's time.

/// Formats a Unix timestamp in `milliseconds` as local time, such as `2027-01-02 15:04`.
pub fn format_local_time(milliseconds: i64) -> String {
    // SAFETY: a zeroed `tm` is valid, and `localtime_r` writes only to `time`. `localtime_r` also reads `TZ`, which
    // this process never modifies.
    let time = unsafe {
        let mut time: libc::tm = std::mem::zeroed();
        libc::localtime_r(&((milliseconds / 1000) as _), &mut time);
        time
    };
    format!("{}-{:02}-{:02} {:02}:{:02}", time.tm_year + 1900, time.tm_mon + 1, time.tm_mday, time.tm_hour, time.tm_min)
}

/// Formats the current local date, such as `2027-01-02`.
pub fn format_current_date() -> String {
    format_local_time(jiff::Timestamp::now().as_millisecond()).split(' ').take(1).collect()
}
