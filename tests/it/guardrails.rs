//! Rules finer than on and off, and tool search.
