//! Values that refer to variables and files.
