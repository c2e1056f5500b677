//! The secret type and the process's one redactor.
