//! Configuration files and the commands that edit them.
