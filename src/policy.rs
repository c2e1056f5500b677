//! Who may see and call what. No I/O.
