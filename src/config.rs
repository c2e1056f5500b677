//! Files and variables of every dialect, read into one validated `Config`.
